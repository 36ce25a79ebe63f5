"""Benchmarks. Each runs its baseline and Tiffin side by side, and prints one JSON object as its last line."""
