"""The validated contents of tiffin.toml, one module per group of sections."""

from tiffin.config.file import Config, parse_config, read_config, write_config

__all__ = ["Config", "parse_config", "read_config", "write_config"]
