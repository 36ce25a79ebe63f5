"""Bulk writes and quick reads of Feast's Redis hashes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from feast.infra.online_stores.helpers import _mmh3
from feast.infra.online_stores.redis import RedisOnlineStore, RedisOnlineStoreConfig
from google.protobuf.timestamp_pb2 import Timestamp
from redis import RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from tiffin.clock import SECOND
from tiffin.stores.encoding import Encoded, ahead, encode_timestamps
from tiffin.stores.found import Unreachable

# Redis answers nobody else while a script runs, so each gets a millisecond or two of work.
_VALUES_PER_SCRIPT = 400

# ARGV: the keys' lifetime, the number of fields, their names, then each key's values. The timestamp comes first.
_WRITE_UNLESS_OLDER = """
local function numbers(message)
    local found, at = {0, 0, 0}, 1
    while at <= #message do
        local field, value, scale = math.floor(message:byte(at) / 8), 0, 1
        repeat
            at = at + 1
            local byte = message:byte(at)
            value, scale = value + byte % 128 * scale, scale * 128
        until byte < 128
        found[field], at = value < 2^63 and value or value - 2^64, at + 1
    end
    return found
end

local function older(ours, theirs)
    if not theirs or ours == theirs then return false end
    ours, theirs = numbers(ours), numbers(theirs)
    for field = 1, 3 do
        if ours[field] ~= theirs[field] then return ours[field] < theirs[field] end
    end
    return false
end

local lifetime, count, pairs = ARGV[1], tonumber(ARGV[2]), {}
for row, key in ipairs(KEYS) do
    local before = 2 + row * count
    if not older(ARGV[before + 1], redis.call('HGET', key, ARGV[3])) then
        for field = 1, count do
            pairs[2 * field - 1], pairs[2 * field] = ARGV[2 + field], ARGV[before + field]
        end
        redis.call('HSET', key, unpack(pairs))
        if lifetime ~= '0' then redis.call('EXPIRE', key, lifetime) end
    end
end
"""


class RedisStore:
    def __init__(self, config: RedisOnlineStoreConfig, project: str, timeout: float) -> None:
        # The user's own timeouts come later in the string, and so win.
        settings = f"socket_timeout={timeout},socket_connect_timeout={min(timeout, 2)},{config.connection_string}"
        self._client = RedisOnlineStore()._get_client(config.model_copy(update={"connection_string": settings}))
        self._client.set_retry(Retry(NoBackoff(), 1))
        self._project, self._lifetime = project.encode(), config.key_ttl_seconds or 0

    def write(self, view: str, batches: Iterable[Encoded]) -> None:
        """Each entity gets all of its row, unless it has a newer one."""
        with self._pipeline() as pipeline:
            script = self._client.script_load(_WRITE_UNLESS_OLDER)
            for rows in ahead(batches):
                fields = _fields(view, list(rows.values))
                stamps = encode_timestamps(rows.stamps // SECOND, rows.stamps % SECOND * 1000, rows.created)
                keys = [key + self._project for key in rows.keys.to_pylist()]
                values = list(zip(*(column.to_pylist() for column in (stamps, *rows.values.values())), strict=True))
                step = max(1, _VALUES_PER_SCRIPT // len(fields))
                for start in range(0, len(keys), step):
                    some, flat = keys[start : start + step], chain.from_iterable(values[start : start + step])
                    pipeline.evalsha(script, len(some), *some, self._lifetime, len(fields), *fields, *flat)
                pipeline.execute()

    def read(self, view: str, features: Sequence[str], keys: Sequence[bytes]) -> list[tuple[int, list[bytes]] | None]:
        """For each key, its row's timestamp and values."""
        fields = _fields(view, features)
        with self._pipeline() as pipeline:
            for key in keys:
                pipeline.hmget(key + self._project, fields)
            rows = pipeline.execute()
        return [None if stamp is None else (_micros(stamp), values) for stamp, *values in rows]

    def delete(self, view: str, features: Sequence[str], keys: Sequence[bytes]) -> None:
        with self._pipeline() as pipeline:
            for key in keys:
                pipeline.hdel(key + self._project, *_fields(view, features))
            pipeline.execute()

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _pipeline(self) -> Iterator[Any]:
        try:
            with self._client.pipeline(transaction=False) as pipeline:
                yield pipeline
        except RedisError as error:
            # A failed pipeline quotes its command, vectors and all, before the cause.
            raise Unreachable(f"Redis: {str(error).rpartition('caused error: ')[2]}") from None


def _fields(view: str, features: Sequence[str]) -> list[bytes]:
    return [f"_ts:{view}".encode(), *(_mmh3(f"{view}:{name}") for name in features)]


def _micros(message: bytes) -> int:
    stamp = Timestamp.FromString(message)
    return stamp.seconds * SECOND + stamp.nanos // 1000
