"""The suites of benchmark.py. Each has a `run(setting)` that returns its tables."""
