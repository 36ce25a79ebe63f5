"""Settings of the Ray cluster."""

from pydantic import Field, PositiveInt

from tiffin.config.section import Section


class RayConfig(Section):
    address: str | None = Field(None, min_length=1)
    """A running cluster, as `host:port` or `auto`. Without one, all work is done in the command's own process."""
    workers: PositiveInt | None = None
    """Of MBGR's training. By default one for each GPU, or else for each machine."""
