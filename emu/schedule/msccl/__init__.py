"""Runs MSCCL's XML files as algorithms."""
