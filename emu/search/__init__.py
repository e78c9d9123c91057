"""Finds an algorithm by its name, and settles its parameters for one call."""
