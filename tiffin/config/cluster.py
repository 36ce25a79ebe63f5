"""Settings of the Ray cluster."""

from pydantic import PositiveInt, field_validator

from tiffin.config.section import Section


class RayConfig(Section):
    address: str | None = None
    """A running cluster, as `host:port` or `auto`. Without one, all work is done in the command's own process."""
    workers: PositiveInt | None = None
    """Of MBGR's training. By default one for each GPU, or else for each machine."""

    @field_validator("address")
    @classmethod
    def _names_a_running_cluster(cls, address: str | None) -> str | None:
        # Ray's other forms start a cluster (`local`) or go through a proxy that Ray Data cannot use (`ray://`).
        if address is not None and address != "auto":
            host, _, port = address.rpartition(":")
            if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 2**16):
                raise ValueError('must be the head\'s "host:port", or "auto"')
        return address
