"""Fits a cluster to benchmark logs, and says how far its predictions can be trusted."""
