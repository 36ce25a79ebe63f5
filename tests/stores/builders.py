"""A workspace with one space and no log, for views that the tests make up."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from tiffin.clock import now, to_micros
from tiffin.stores import Ragged, copy_feature_repo, publish, view_table
from tiffin.workspace import Snapshot, Space, Workspace

ODD_IDS = ["007", "7", "", 'say "hi"', "back\\slash\\", "it's", "麻婆豆腐🍜", "a/b:c%20", "line\nbreak", "x" * 3000]


def day(number):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)


def texts(*values):
    return np.array(values, object)


def times(*instants):
    return np.array([to_micros(instant) for instant in instants], np.int64)


def scores(key="item_id", **values):
    """A view with one two-wide vector per entity, both of whose numbers are the value given."""
    return view_table(**{key: texts(*values)}, vector=np.repeat(np.array([[*values.values()]], float).T, 2, axis=1))


def every_type(key, ids, seed=0):
    rng = np.random.default_rng(seed)
    count = len(ids)
    offsets = np.cumsum([0, *rng.choice([0, 1, 3, 200], count)])
    return view_table(
        **{key: texts(*ids)},
        vector=rng.normal(size=(count, 40)),
        share=rng.choice([0.0, 0.25, -1e30], count),
        clicks=rng.choice([0, 1, -1, 300, 2**63 - 1, -(2**63)], count),
        label=rng.choice(texts(*ODD_IDS), count),
        weights=Ragged(rng.normal(size=offsets[-1]), offsets),
        stamps=Ragged(rng.choice([0, -5, 127, 128, 2**52], offsets[-1]), offsets),
        seen=Ragged(rng.choice(texts(*ODD_IDS[:-1]), offsets[-1]), offsets),
    )


def answers(found):
    """What each key was told, as plain Python."""

    def row(at):
        lists = {name: rows.values[rows.offsets[at] : rows.offsets[at + 1]] for name, rows in found.lists.items()}
        columns = {name: column[at] for name, column in found.columns.items()}
        return {name: np.asarray(value).tolist() for name, value in (columns | lists).items()}

    return [None if at < 0 else row(at) for at in found.index]


def values(source, view, instant, **keys):
    """The numbers of a `scores` view, or None."""
    ((name, ids),) = keys.items()
    found = source.lookup(view, times(*[instant] * len(ids)), **{name: texts(*ids)})
    return [row and row["vector"][0] for row in answers(found)]


@dataclass
class Shop:
    workspace: Workspace
    space: Space

    def __iter__(self):
        return iter((self.workspace, self.space))

    def with_space(self, name):
        space = self.space.model_copy(update={"name": name, "path": self.workspace.space_path(name), "created": now()})
        space.save()
        return Shop(self.workspace, space)

    def publish(self, instant, **views):
        rows = publish(*self, iter(views.items()), instant, instant)
        path = self.space.folder / "snapshots" / f"{to_micros(instant)}.json"
        Snapshot(
            path=path, data_until=instant, servable_at=instant, log="", language=True, live=False, rows=rows, seconds={}
        ).save()
        return rows


def make_shop(folder, name="s1", settings=""):
    folder.mkdir(exist_ok=True)
    (folder / "events.csv").write_text(
        "user_id,item_id,timestamp\nannabel,a,2023-12-01 12:00\nbob,a,2023-12-02 12:00\n"
    )
    (folder / "items.csv").write_text("item_id\na\n")
    tables = '[events]\npath = "events.csv"\n[items]\npath = "items.csv"\n'
    (folder / "tiffin.toml").write_text(f'timezone = "UTC"\n{tables}{settings}')
    workspace = Workspace(folder)
    copy_feature_repo(workspace)
    space = Space(
        path=workspace.space_path(name),
        name=name,
        trained_until=day(0),
        families=(),
        seed=0,
        config=workspace.config,
        diagnostics={},
        seconds={},
    )
    space.save()
    return Shop(workspace, space)


def stock_values(shop, view, **keys):
    """The numbers of a `scores` view as Feast's own reader gives them, or None."""
    from feast import FeatureStore

    ((name, ids),) = keys.items()
    store = FeatureStore(str(shop.workspace.feature_repo))
    reply = store.get_online_features([f"{view}_{shop.space.name}:vector"], [{name: key} for key in ids])
    return [vector and vector[0] for vector in reply.to_dict()["vector"]]
