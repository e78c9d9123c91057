"""Moves bytes: shared memory and pipes inside a node, ZeroMQ between nodes. It knows no scenario."""
