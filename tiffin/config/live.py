"""Settings of the Kafka consumer and the HTTP service."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator

from tiffin.config.section import Section

Topic = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class KafkaConfig(Section):
    """`client` holds kafka-python's own settings; `secrets` names an environment variable for each further one."""

    brokers: tuple[str, ...] = ()
    topic: Topic = "tiffin"
    dead_letter_topic: Topic = "tiffin-dead-letters"
    group: str = Field(default="tiffin", min_length=1)
    client: dict[str, Any] = {}  # noqa: RUF012
    secrets: dict[str, str] = {}  # noqa: RUF012
    max_contexts: PositiveInt = 10_000
    expiry_hours: float = Field(default=168.0, gt=0, le=10**5)

    @model_validator(mode="after")
    def _keep_passwords_out(self) -> Self:
        # Spaces and releases keep a copy of these settings.
        for name in self.client:
            if "password" in name:
                raise ValueError(f"name an environment variable as kafka.secrets.{name}, and remove client.{name}")
        return self

    @model_validator(mode="after")
    def _keep_dead_letters_apart(self) -> Self:
        if self.topic == self.dead_letter_topic:
            raise ValueError("topic and dead_letter_topic must differ")
        return self


class ServeConfig(Section):
    stale_hours: float = Field(default=48.0, gt=0)
    loaded_releases: int = Field(default=3, ge=3)
