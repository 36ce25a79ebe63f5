"""Settings of MBGR and its retrieval channel."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from tiffin.config.section import Section


class MbgrConfig(Section):
    """`form = "paper"` leaves out every addition; `bid`, `mbp` and `ldr` switch off the paper's own modules."""

    form: Literal["tiffin", "paper"] = "tiffin"
    bid: bool = True
    mbp: bool = True
    ldr: bool = True

    quantiser: Literal["product", "residual"] = "product"
    tokens: PositiveInt = 4
    place_tokens: NonNegativeInt = 2
    codebook_size: Annotated[int, Field(ge=2, le=65_536)] = 256

    backbone: Literal["hstu", "transformer"] = "hstu"
    width: PositiveInt = 64
    layers: PositiveInt = 2
    heads: PositiveInt = 2
    experts: PositiveInt = 8
    length: Annotated[int, Field(ge=2)] = 50
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.4
    residual_clicks: PositiveInt = 3

    temperature: PositiveFloat = 0.1
    decay_per_day: NonNegativeFloat | None = None
    business_weights: dict[str, PositiveFloat] = {}  # noqa: RUF012
    reconstruction: NonNegativeFloat = 0.05
    negatives: PositiveInt = 1024
    learning_rate: PositiveFloat = 0.003
    batch_events: PositiveInt = 1024
    epoch_events: PositiveInt = 250_000
    fit_clicks: PositiveInt = 5_000_000
    epochs: PositiveInt = 15
    validation_share: Annotated[float, Field(gt=0, le=0.5)] = 0.1

    user_vectors: NonNegativeInt = 50_000
    candidates: Annotated[int, Field(ge=1, le=15_000)] = 300

    @property
    def additions(self) -> bool:
        return self.form == "tiffin"

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.width % self.tokens or self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of tokens and of heads")
        if self.place_tokens >= self.tokens:
            raise ValueError(f"place_tokens ({self.place_tokens}) must leave one of the {self.tokens} tokens for text")
        return self
