"""The public functions behind the commands, one module each."""
