"""`tiffin fit`: a new space and its first snapshot."""

import hashlib
import json
import time
from collections.abc import Collection
from datetime import datetime
from typing import Any

from pydantic_core import to_json

from tiffin.data import Log, ingest
from tiffin.errors import TiffinError
from tiffin.features.job import Job
from tiffin.files import write_text
from tiffin.pipeline.schedule import instant
from tiffin.pipeline.snapshots import is_current, producer, take_snapshot
from tiffin.progress import stage
from tiffin.stores import activate, require_bucket
from tiffin.workspace import EMBEDDING_FAMILIES, Family, Space, Workspace

ENCODER_SETTINGS = {"models", "counts", "mbgr", "cce", "dce"}


def fit(
    workspace: Workspace, only: Collection[str] | None = None, until: datetime | str | None = None, seed: int = 0
) -> Space:
    """Fit the encoders on events before `until`, by default on the whole log, and publish their first snapshot."""
    families = choose_families(only)
    cutoff = None if until is None else instant(workspace, until)
    with workspace.writing():
        log = ingest(workspace)
        space = fit_space(workspace, log, families, cutoff or log.end, seed, live=cutoff is None and is_current(log))
        with stage("Loading Feast and Milvus"):
            activate(workspace, space)
    return space


def choose_families(only: Collection[str] | None) -> tuple[Family, ...]:
    """The counts, which every ranker needs, and the embedding families asked for."""
    for name in only or ():
        if name not in ("counts", *EMBEDDING_FAMILIES):
            raise TiffinError(f'There is no family "{name}". Choose among {", ".join(EMBEDDING_FAMILIES)}.')
    return ("counts", *(family for family in EMBEDDING_FAMILIES if only is None or family in only))


def fit_space(
    workspace: Workspace, log: Log, families: tuple[Family, ...], until: datetime, seed: int, *, live: bool
) -> Space:
    """The space's name is a digest of all it depends on, so that a second attempt finds the first one's work."""
    config = workspace.config
    recipe = to_json([log.fingerprint, until, families, seed, config.model_dump(include=ENCODER_SETTINGS)])
    name = f"s{until:%Y%m%d}{hashlib.sha256(recipe).hexdigest()[:6]}"
    path = workspace.space_path(name)
    if path.exists():
        return Space.read(path)

    if not log.before(until).db.execute("from clicks limit 1").fetchall():
        raise TiffinError(f"The log has no click by a known user before {until:%Y-%m-%d %H:%M:%S} UTC to fit on.")
    require_bucket(config.publish)
    if set(families) & set(EMBEDDING_FAMILIES):
        from tiffin.producers.text import require_models

        require_models(config.models, families)
    fitted = {
        family: _fit_family(
            family, Job(log.before(until), config, path.parent / family, workspace.cache, seed, ray=config.ray)
        )
        for family in families
    }
    space = Space(
        path=path,
        name=name,
        trained_until=until,
        families=families,
        seed=seed,
        config=config,
        diagnostics={family: result["diagnostics"] for family, result in fitted.items()},
        seconds={family: result["seconds"] for family, result in fitted.items()},
    )
    take_snapshot(workspace, space, log, until, live=live)
    space.save()
    return space


def _fit_family(family: Family, job: Job) -> dict[str, Any]:
    result = job.folder / "fitted.json"
    if not result.exists():
        job.folder.mkdir(parents=True, exist_ok=True)
        started = time.perf_counter()
        with stage(f"Fitting {family}"):
            diagnostics = producer(family).fit(job)
        seconds = time.perf_counter() - started
        write_text(result, to_json({"diagnostics": diagnostics, "seconds": seconds}, inf_nan_mode="null").decode())
    return json.loads(result.read_bytes())
