"""tiffin.toml as a whole."""

import tomllib
from pathlib import Path
from typing import Any, Literal

import tomli_w
from pydantic import ValidationError, model_validator

from tiffin.config.cluster import RayConfig
from tiffin.config.inputs import InputConfig
from tiffin.config.language import LANGUAGE_PRESET, CceConfig, DceConfig, ModelsConfig
from tiffin.config.live import KafkaConfig, ServeConfig
from tiffin.config.mbgr import MbgrConfig
from tiffin.config.memory import MemoryConfig
from tiffin.config.ranker import CountsConfig, RankerConfig
from tiffin.config.schedule import ScheduleConfig
from tiffin.config.stores import MilvusConfig, PublishConfig
from tiffin.errors import TiffinError
from tiffin.files import write_text

FORMAT = 1
"""The version of everything that a workspace stores."""

PAPER_PRESET: dict[str, dict[str, Any]] = LANGUAGE_PRESET | {
    "mbgr": {
        "width": 128,
        "tokens": 8,
        "layers": 16,
        "heads": 8,
        "length": 1500,
        "learning_rate": 0.001,
        "decay_per_day": 0.05,
        "batch_events": 8192,
        "epoch_events": 1_000_000_000,
        "fit_clicks": 100_000_000,
        "negatives": 8192,
    },
    "counts": {"history": 300},
    "ranker": {"guidance": 2.0, "learning_rate": 2e-5},
}
"""The papers' models and sizes, by section."""


class Config(InputConfig):
    format: int = FORMAT
    simulated: bool = False
    preset: Literal["paper"] | None = None
    schedule: ScheduleConfig = ScheduleConfig()
    models: ModelsConfig = ModelsConfig()
    counts: CountsConfig = CountsConfig()
    mbgr: MbgrConfig = MbgrConfig()
    cce: CceConfig = CceConfig()
    dce: DceConfig = DceConfig()
    ranker: RankerConfig = RankerConfig()
    publish: PublishConfig = PublishConfig()
    milvus: MilvusConfig = MilvusConfig()
    kafka: KafkaConfig = KafkaConfig()
    serve: ServeConfig = ServeConfig()
    memory: MemoryConfig = MemoryConfig()
    ray: RayConfig = RayConfig()

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if settings.get("preset") != "paper":
            return settings
        return settings | {name: values | settings.get(name, {}) for name, values in PAPER_PRESET.items()}


def parse_config(settings: dict[str, Any], place: Path) -> Config:
    if settings.get("format", FORMAT) != FORMAT:
        raise TiffinError(
            f"{place}: the workspace has format {settings['format']}, and this Tiffin reads format {FORMAT}. "
            "Upgrade Tiffin."
        )
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise TiffinError(f"{place}: {'; '.join(faults)}") from None


def read_config(path: Path) -> Config:
    try:
        return parse_config(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TiffinError(f"{path}: {error}") from None


def write_config(path: Path, config: Config) -> None:
    """Write the format version and the settings that were set; the rest keep following the defaults."""
    settings = config.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    write_text(path, tomli_w.dumps({"format": config.format} | settings))
