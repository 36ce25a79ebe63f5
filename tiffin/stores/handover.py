"""Keeping what a server holds of a view level with its history, without making requests wait for a snapshot."""

import threading
from collections.abc import Callable, Mapping
from typing import Protocol

from tiffin.arrays import Texts, Times
from tiffin.clock import SECOND
from tiffin.stores.found import Found
from tiffin.stores.history import NEVER, History, Part, now
from tiffin.stores.watch import Watch

_GRACE = 10 * SECOND
"""How long the outgoing copy is kept for callers whose clocks are behind."""


class Held(Protocol):
    """A view as some snapshots left it."""

    def follow(self, parts: list[Part], since: int) -> None:
        """Take in the parts made after `since`, which are all hot. Earlier ones may have been rewritten."""

    def lookup(self, times: Times, keys: Mapping[str, Texts]) -> Found | None:
        """None if only the history has the answer."""


class Handover:
    """A live snapshot joins the history before it is servable. `catch_up` loads it beside the copy still in use."""

    def __init__(self, history: History, load: Callable[[list[Part]], Held]) -> None:
        self.history, self._load = history, load
        self._copies: list[_Copy] = []
        self._loading = threading.Lock()

    def lookup(self, times: Times, keys: Mapping[str, Texts]) -> Found | None:
        for copy in self._copies:
            until = copy.right_until()
            if until == NEVER or (times.max(initial=0) < until and now() < until + _GRACE):
                return copy.held.lookup(times, keys)
        return self.catch_up().lookup(times, keys)

    def catch_up(self) -> Held:
        with self._loading:
            copies = [copy for copy in self._copies if now() < copy.right_until() + _GRACE]
            if not copies or copies[-1].right_until() != NEVER:
                # The spent ones go first, so that their memory is free for the new one.
                self._copies = copies
                copies = [*copies, _Copy(self.history, self._load)]
            self._copies = copies
            return copies[-1].held


class _Copy:
    """Follows hot updates until there is a snapshot that it lacks."""

    def __init__(self, history: History, load: Callable[[list[Part]], Held]) -> None:
        self._history, self._watch, self._lock = history, Watch(history.folder), threading.Lock()
        self._until = NEVER
        self._watch.changed()
        with history.reading() as parts:
            self.held = load(parts)
            self._note(parts)

    def right_until(self) -> int:
        """The first time at which the history has a row that this lacks, or NEVER."""
        with self._lock:
            if self._watch.changed():
                with self._history.reading() as parts:
                    new = [part for part in parts if part.created > self._since]
                    # Should anything below fail, the copy is spent.
                    until, self._until = self._until, -NEVER
                    if until == NEVER and all(part.hot for part in new):
                        self.held.follow(parts, self._since)
                        self._until = NEVER
                    elif new:
                        self._until = min(until, *(part.first for part in new))
                    self._note(parts)
            return self._until

    def _note(self, parts: list[Part]) -> None:
        self._since = max((part.created for part in parts), default=0)
        self._watch.seen()
