"""What the messages so far ask for, and how much of it each space has been given.

Every value is merged by "the newest message wins", so neither a replay nor the order of arrival changes the result.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tiffin.clock import to_micros
from tiffin.data import ITEM_CHANGES
from tiffin.features.dce_contexts import context_id
from tiffin.streaming.messages import ContextMessage, ItemMessage, Message, encode

ITEM_FACTS = set(ITEM_CHANGES.names) - {"item_id"}

TABLES = """
create table if not exists contexts (
    id text primary key, asked integer default 0, told integer default 0,
    stamp text default '', facts text, until integer default 0);
create table if not exists entries (
    space text, id text, facts text, expires integer, written integer, primary key (space, id));
create table if not exists item_facts (item_id text, field text, value text, stamp text, primary key (item_id, field));
create table if not exists items (item_id text primary key, arrived integer);
create table if not exists encoded (
    space text, item_id text, arrived integer, snapshot integer, primary key (space, item_id));
"""

# A context has its newest facts while they hold, and otherwise a plain entry if it has been asked for.
WANTED = """
with wanted as (
    select id, iif(holds, facts, null) as facts, iif(holds, until, asked + :lifetime) as expires,
           max(asked, told) as newest
    from (select *, told > :floor and until > :now as holds from contexts) where holds or asked > :floor
), given as (select * from entries where space = :space)
"""


@dataclass(frozen=True)
class Entry:
    """A hot entry of the knowledge base."""

    context_id: str
    facts: str | None
    expires: int


class Ledger:
    """Times are microseconds. Callers take turns, and each method is one transaction."""

    def __init__(self, path: Path, lifetime: int, max_contexts: int) -> None:
        self._lifetime, self._max_contexts = lifetime, max_contexts
        self._db = sqlite3.connect(path, check_same_thread=False)
        self._db.execute("pragma journal_mode = wal")
        self._db.executescript(TABLES)

    def close(self) -> None:
        self._db.close()

    def record_contexts(self, messages: Iterable[ContextMessage], now: int) -> None:
        """Then forget contexts that have expired, and all but the newest that the bound allows."""
        asked, told = [], []
        for message in messages:
            key, sent = context_id(message.subject), _sent(message)
            if message.facts:
                until = min(sent + self._lifetime, to_micros(message.expires_at) if message.expires_at else 2**62)
                told.append((key, sent, _stamp(message), message.facts, until))
            else:
                asked.append((key, sent))
        with self._db as db:
            db.executemany("""
                insert into contexts (id, asked) values (?, ?)
                on conflict do update set asked = excluded.asked where excluded.asked > asked""", asked)  # fmt: skip
            db.executemany("""
                insert into contexts (id, told, stamp, facts, until) values (?, ?, ?, ?, ?) on conflict do update
                set (told, stamp, facts, until) = (excluded.told, excluded.stamp, excluded.facts, excluded.until)
                where excluded.stamp > stamp""", told)  # fmt: skip
            db.execute("""
                delete from contexts where max(asked, told) <= ? or id in (
                    select id from contexts order by max(asked, told) desc, id limit -1 offset ?
                )""", (now - self._lifetime, self._max_contexts))  # fmt: skip

    def context_changes(self, space: str, now: int, rebuilt: int) -> tuple[list[str], list[Entry]]:
        """The entries to withdraw from a space, then those to write, newest first.

        What was sent before the knowledge base was `rebuilt` is not wanted any more.
        """
        floor = max(now - self._lifetime, rebuilt)
        values = {"space": space, "now": now, "floor": floor, "lifetime": self._lifetime}
        unwanted = self._db.execute(f"""{WANTED}
            select id from given left join wanted using (id)
            where wanted.id is null or (wanted.facts is null and given.facts is not null)""", values)  # fmt: skip
        lacking = self._db.execute(f"""{WANTED}
            select id, wanted.facts, wanted.expires from wanted left join given using (id)
            where not coalesce(written, false) or given.facts is not wanted.facts or given.expires <= :now
               or (wanted.facts is not null and given.expires != wanted.expires)
            order by newest desc, id""", values)  # fmt: skip
        return [key for (key,) in unwanted], [Entry(*row) for row in lacking]

    def note_entries(self, space: str, entries: Iterable[Entry], *, written: bool) -> None:
        """Called before writing too, so that what a kill leaves half written can still be withdrawn."""
        rows = [(space, entry.context_id, entry.facts, entry.expires, written) for entry in entries]
        with self._db as db:
            db.executemany("replace into entries values (?, ?, ?, ?, ?)", rows)

    def note_withdrawn(self, space: str, keys: Iterable[str]) -> None:
        rows = [(space, key) for key in keys]
        with self._db as db:
            db.executemany("delete from entries where space = ? and id = ?", rows)

    def count_entries(self, space: str) -> int:
        return self._db.execute("select count(*) from entries where space = ?", (space,)).fetchone()[0]

    def record_items(self, messages: Iterable[ItemMessage], now: int) -> None:
        """Field by field, since a message may name only some."""
        with self._db as db:
            for message in messages:
                stamp, said = _stamp(message), message.model_dump(include=ITEM_FACTS, exclude_none=True)
                rows = [(message.item_id, field, json.dumps(value), stamp) for field, value in said.items()]
                changed = db.executemany("""
                    insert into item_facts values (?, ?, ?, ?) on conflict do update
                    set (value, stamp) = (excluded.value, excluded.stamp)
                    where excluded.stamp > stamp""", rows)  # fmt: skip
                if changed.rowcount > 0:
                    db.execute("""
                        insert into items values (?, ?) on conflict do update
                        set arrived = max(excluded.arrived, arrived + 1)""", (message.item_id, now))  # fmt: skip

    def item_changes(self) -> pa.Table:
        """Each item's newest facts; null where no message has said."""
        facts: dict[str, dict[str, object]] = {}
        for item_id, field, value in self._db.execute("select item_id, field, value from item_facts order by item_id"):
            facts.setdefault(item_id, {"item_id": item_id})[field] = json.loads(value)
        return pa.Table.from_pylist(list(facts.values()), ITEM_CHANGES)

    def items_to_encode(self, space: str, snapshot: int, *, backdated: bool) -> list[str]:
        """Those changed since the space had them, newest first. `snapshot` is when its newest one was made.

        The first snapshot after a change may have begun before it, and a `backdated` one cannot replace a hot row,
        so these call for another encoding.
        """
        values = {"space": space, "snapshot": snapshot, "backdated": backdated}
        rows = self._db.execute("""
            select item_id from items left join (select * from encoded where space = :space) encoded using (item_id)
            where encoded.arrived is not items.arrived
               or (snapshot != :snapshot and (:backdated or snapshot < items.arrived))
            order by items.arrived desc, item_id""", values)  # fmt: skip
        return [item_id for (item_id,) in rows]

    def note_encoded(self, space: str, item_ids: Iterable[str], snapshot: int) -> None:
        rows = [(space, snapshot, item_id) for item_id in item_ids]
        with self._db as db:
            db.executemany("replace into encoded select ?, item_id, arrived, ? from items where item_id = ?", rows)


def _sent(message: Message) -> int:
    assert message.sent_at is not None
    return to_micros(message.sent_at)


def _stamp(message: Message) -> str:
    """Sorts as time does. The content decides between messages of the same instant."""
    return f"{max(_sent(message), 0):020d}{hashlib.sha256(encode(message)).hexdigest()[:16]}"
