"""Embedding features from a marketplace's logs, with leak-free proof of their lift."""
