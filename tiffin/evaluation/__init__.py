"""Metrics, the lift report and its advice."""
