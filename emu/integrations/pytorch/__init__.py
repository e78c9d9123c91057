"""Runs torch.distributed on the emulated cluster. Only `hook` may be imported without torch."""
