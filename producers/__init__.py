"""The PyTorch encoders: MBGR, CCE and DCE."""
