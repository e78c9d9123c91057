"""Scenario files: their keys, their sweeps, and clear errors."""
