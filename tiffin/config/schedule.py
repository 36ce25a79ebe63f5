"""Settings of the time split and the snapshots' cadence."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from tiffin.config.section import Section

Share = Annotated[float, Field(gt=0, lt=1)]


class ScheduleConfig(Section):
    """Shares count events in time order: encoders, then ranker training, validation and test."""

    encoder_share: Share = 0.4
    validation_share: Share = 0.08
    test_share: Share = 0.1
    snapshots: PositiveInt = 12
    lag_hours: NonNegativeFloat = 0.0
    language_days: NonNegativeFloat = 7.0

    @model_validator(mode="after")
    def _leave_training_rows(self) -> Self:
        if self.encoder_share + self.validation_share + self.test_share >= 1:
            raise ValueError("encoder_share, validation_share and test_share leave no events to train the ranker on")
        return self
