"""Benchmarks of preparing and reading data: `python -m benchmarks.data`."""
