"""Settings of Milvus and of publishing."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from tiffin.config.section import Section


class MilvusConfig(Section):
    uri: Annotated[str, Field(pattern=r"^(https?|tcp)://")] | None = None
    """A Milvus server. By default, Milvus Lite in the workspace."""
    token_variable: str = "TIFFIN_MILVUS_TOKEN"
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")] = "tiffin"
    index: Literal["FLAT", "HNSW", "AUTOINDEX"] = "FLAT"
    timeout_seconds: PositiveFloat = 10.0


class BucketConfig(Section):
    uri: Annotated[str, Field(pattern=r"^s3://[a-z0-9][a-z0-9.-]+(/[^/?#@]+)*/?$")] | None = None
    """Where new parts of snapshots go, as `s3://bucket/prefix`. By default, into the workspace."""
    endpoint: Annotated[str, Field(pattern=r"^https?://[^/?#@\s]+$")] | None = None
    """The address of an S3-compatible store. By default, Amazon's."""
    region: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] = "us-east-1"

    @model_validator(mode="after")
    def _endpoint_has_uri(self) -> Self:
        if self.endpoint and not self.uri:
            raise ValueError("an endpoint needs a uri, such as s3://bucket/prefix")
        return self


class PublishConfig(BucketConfig):
    min_coverage: Annotated[float, Field(ge=0, le=1)] = 0.5
    """A snapshot is refused if a view has fewer than this share of the entities that it had in the one before."""
