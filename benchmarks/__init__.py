"""Measurements, each run as `python -m benchmarks.speed.NAME` or `benchmarks.learning.NAME`."""
