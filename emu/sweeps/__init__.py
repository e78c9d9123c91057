"""Runs, predicts or checks every point of a scenario."""
