"""S3-compatible storage for the bytes of parts.

A part in a bucket leaves a link in its place in the workspace. Links are locked, watched and renamed as parts are, so
a snapshot is committed in the same way wherever its bytes lie.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Self

import pyarrow as pa
from pyarrow import fs
from pydantic import BaseModel

from tiffin.config.stores import BucketConfig
from tiffin.errors import TiffinError
from tiffin.stores.found import Unreachable

_KEY, _SECRET, _TOKEN = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
_CONNECT_SECONDS, _STALL_SECONDS = 2, 5


class Link(BaseModel):
    """An object's address."""

    bucket: BucketConfig
    name: str
    size: int = 0

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """None if the file is Parquet itself."""
        with path.open("rb") as file:
            return cls.model_validate_json(b"{" + file.read()) if file.read(1) == b"{" else None

    @property
    def _path(self) -> str:
        return f"{_prefix(self.bucket)}/{self.name}"

    @contextmanager
    def reading(self) -> Iterator[pa.NativeFile]:
        with _connected(self.bucket) as store:
            try:
                file = store.open_input_file(self._path)
            except FileNotFoundError:
                raise TiffinError(
                    f"{_place(self.bucket)} no longer has {self.name}, a part of this workspace. Restore it, or make "
                    "a new space with `tiffin fit --seed`."
                ) from None
            with file:
                yield file

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        with _connected(self.bucket) as store, store.open_output_stream(self._path) as file:
            yield file
            self.size = file.tell()

    def delete(self) -> None:
        with _connected(self.bucket) as store, suppress(FileNotFoundError):
            store.delete_file(self._path)


def require_bucket(bucket: BucketConfig) -> None:
    """Fail before long work if a bucket is set and cannot be used."""
    if not bucket.uri:
        return
    name = _prefix(bucket).partition("/")[0]
    with _connected(bucket) as store:
        if store.get_file_info(name).type == fs.FileType.NotFound:
            raise TiffinError(f'{_place(bucket)}: there is no bucket "{name}". Create it, or correct publish.uri.')


def _prefix(bucket: BucketConfig) -> str:
    return str(bucket.uri).removeprefix("s3://").rstrip("/")


def _place(bucket: BucketConfig) -> str:
    return f"{bucket.uri} at {bucket.endpoint or 'Amazon S3'}"


@contextmanager
def _connected(bucket: BucketConfig) -> Iterator[fs.S3FileSystem]:
    key, secret, token = map(os.environ.get, (_KEY, _SECRET, _TOKEN))
    if not (key and secret):
        raise TiffinError(f"{_place(bucket)} needs {_KEY} and {_SECRET} in the environment.")
    try:
        yield _client(bucket.endpoint, bucket.region, key, secret, token or None)
    except OSError as error:
        cause = str(error).rpartition("AWS Error ")[2]
        if cause.startswith(("ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH")):
            raise TiffinError(f"{_place(bucket)} refused the credentials in {_KEY} and {_SECRET}: {cause}") from None
        raise Unreachable(f"{_place(bucket)}: {cause}") from None


@lru_cache(maxsize=8)
def _client(endpoint: str | None, region: str, key: str, secret: str, token: str | None) -> fs.S3FileSystem:
    return fs.S3FileSystem(
        access_key=key,
        secret_key=secret,
        session_token=token,
        region=region,
        endpoint_override=endpoint,
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_STALL_SECONDS,
        # Uploads in the background queue without limit when the network is slower than the encoder.
        background_writes=False,
        # A small part then takes one request, and not three.
        allow_delayed_open=True,
    )
