"""Settings of the counts and the ranker."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tiffin.config.section import Section


class CountsConfig(Section):
    history: Annotated[int, Field(ge=2, le=2000)] = 64
    tallies: Annotated[int, Field(ge=16)] = 4096


class RankerConfig(Section):
    width: PositiveInt = 64
    members: PositiveInt = 4
    embedding_width: PositiveInt = 16
    epochs: PositiveInt = 8
    batch_size: PositiveInt = 512
    learning_rate: PositiveFloat = 0.003
    weight_decay: NonNegativeFloat = 0.1
    instant: Literal["meanflow", "regression"] = "meanflow"
    guidance: Annotated[float, Field(ge=1)] = 1.0
    negatives: Annotated[int, Field(ge=1, le=100)] = 4
    memory_gb: PositiveFloat = 1.0
