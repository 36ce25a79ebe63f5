"""Logs to try Tiffin on."""
