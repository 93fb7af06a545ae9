"""Time and memory at fleet scale: `python -m benchmarks --help`."""
