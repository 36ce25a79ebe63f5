"""The releases that a service holds in memory, and which of them is live."""

from dataclasses import dataclass
from threading import Lock
from weakref import WeakValueDictionary

from tiffin.errors import TiffinError
from tiffin.progress import say
from tiffin.serving.outages import Stores
from tiffin.serving.scorer import Scorer
from tiffin.workspace import Release, Space, Workspace


class UnknownRelease(TiffinError):
    pass


@dataclass(frozen=True)
class Loaded:
    """A request takes one of these and keeps to it, so that no answer mixes two releases."""

    stores: Stores
    release: Release | None = None
    scorer: Scorer | None = None
    """Neither is there while the workspace has a space but no ranker. It can then only recommend."""

    @property
    def name(self) -> str | None:
        return self.release.name if self.release else None


class Releases:
    """A release is loaded in full before any request sees it."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._loading = workspace, Lock()
        self._loaded: dict[str, Loaded] = {}
        self._stores: WeakValueDictionary[str, Stores] = WeakValueDictionary()
        self._prepared: object = None
        self.live = self._chosen()

    def follow(self) -> None:
        chosen = self._chosen()
        if chosen.name != self.live.name:
            say(f"Release {chosen.name} is live.")
        self.live = chosen

    def prepare(self) -> None:
        """Load what a rollback or a promotion would make live, so that either takes effect at once.

        Also load new features, before a request needs them.
        """
        for stores in list(self._stores.values()):
            stores.catch_up()
        before = self._workspace.promotions()[-2:-1]
        version = before, set(self._workspace.state.glob("releases/*/release.json"))
        if version != self._prepared:
            self._prepared = version
            for name in (*before, *(release.name for release in self._workspace.releases()[-1:])):
                self.get(name)

    def get(self, name: str | None) -> Loaded:
        if name is None:
            return self.live
        loaded = self._loaded.get(name)
        if loaded and loaded.release and loaded.release.path.exists():
            return loaded
        try:
            release = self._workspace.release(name)
        except TiffinError as error:
            raise UnknownRelease(str(error)) from None
        return self._load(release)

    def close(self) -> None:
        for stores in list(self._stores.values()):
            stores.close()

    def _chosen(self) -> Loaded:
        if promotions := self._workspace.promotions():
            return self.get(promotions[-1])
        if releases := self._workspace.releases():
            return self.get(releases[-1].name)
        return Loaded(self._stores_of(self._workspace.space()))

    def _load(self, release: Release) -> Loaded:
        with self._loading:
            if release.name not in self._loaded:
                stores = self._stores_of(self._workspace.space(release.space))
                loaded = Loaded(stores, release, Scorer(self._workspace, release, stores.source))
                spare = [name for name in self._loaded if name not in self._workspace.promotions()[-2:]]
                if len(self._loaded) >= self._workspace.config.serve.loaded_releases:
                    del self._loaded[spare[0]]
                self._loaded[release.name] = loaded
            return self._loaded[release.name]

    def _stores_of(self, space: Space) -> Stores:
        """Releases of one space share them. They go when the last release and request that hold them have."""
        return self._stores.get(space.name) or self._stores.setdefault(space.name, Stores(self._workspace, space))
