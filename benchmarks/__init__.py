"""Timings. Run `python -m benchmarks --help` in the repository."""
