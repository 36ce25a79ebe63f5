"""Spaces, snapshots and releases. Each exists from the moment its JSON record is written, which is done last."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json

from tiffin import clock
from tiffin.config import Config
from tiffin.files import write_text

Family = Literal["counts", "mbgr", "cce", "dce"]
EMBEDDING_FAMILIES: tuple[Family, ...] = ("mbgr", "cce", "dce")

FULL, BASE = "full", "no_embeddings"
"""The ranker, and its twin without embeddings."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    # Never stored, so that a workspace can be moved.
    path: Path = Field(exclude=True)
    created: datetime = Field(default_factory=clock.now)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate(from_json(path.read_bytes()) | {"path": path})

    @classmethod
    def read_all(cls, folder: Path, pattern: str) -> list[Self]:
        """Oldest first."""
        return sorted(map(cls.read, folder.glob(pattern)), key=lambda record: record.created)

    def save(self) -> None:
        write_text(self.path, self.model_dump_json(indent=2))

    @property
    def folder(self) -> Path:
        return self.path.parent


class Snapshot(Record):
    """A space's features from events strictly before `data_until`."""

    data_until: datetime
    servable_at: datetime
    live: bool
    """Whether `servable_at` is the wall clock, and not a past date's."""
    log: str
    """The fingerprint of the input it was made from."""
    language: bool
    """Whether the language model ran; if not, its earlier vectors stand."""
    rows: dict[str, int]
    """Entities per view."""
    seconds: dict[Family, float]


class Space(Record):
    """One immutable set of encoders, fitted on events strictly before `trained_until`."""

    name: str
    """Lower-case letters and digits, so that it fits Feast's and Milvus's names."""
    trained_until: datetime
    families: tuple[Family, ...]
    seed: int
    config: Config
    """The settings it was fitted with, which also govern its snapshots."""
    diagnostics: dict[Family, dict[str, Any]]
    seconds: dict[Family, float]

    def snapshots(self) -> list[Snapshot]:
        """In the order in which they became servable."""
        return sorted(Snapshot.read_all(self.folder, "snapshots/*.json"), key=lambda snapshot: snapshot.servable_at)


class Release(Record):
    """A ranker and the space it was trained on."""

    name: str
    space: str
    seed: int
    config: Config
    validation_from: datetime
    test_from: datetime
    test_until: datetime

    def model_folder(self, variant: str = FULL) -> Path:
        """The SavedModel of `FULL`, or once a report has trained it, of `BASE`."""
        return self.folder / "models" / variant
