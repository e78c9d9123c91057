"""Reads the logs of benchmarks into measurements."""
