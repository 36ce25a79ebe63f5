"""mbgr."""
