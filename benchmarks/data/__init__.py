"""Times the preparing and the reading of data: `python -m benchmarks.data`."""
