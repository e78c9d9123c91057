"""Training on the emulated cluster, and step times without it."""
