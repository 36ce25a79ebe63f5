"""Settings of Milvus and of publishing."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from tiffin.config.section import Section


class MilvusConfig(Section):
    uri: Annotated[str, Field(pattern=r"^(https?|tcp)://")] | None = None
    """A Milvus server. By default, Milvus Lite in the workspace."""
    token_variable: str = "TIFFIN_MILVUS_TOKEN"
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")] = "tiffin"
    index: Literal["FLAT", "HNSW", "AUTOINDEX"] = "FLAT"
    timeout_seconds: PositiveFloat = 10.0


class PublishConfig(Section):
    min_coverage: Annotated[float, Field(ge=0, le=1)] = 0.5
    """A snapshot is refused if a view has fewer than this share of the entities that it had in the one before."""
