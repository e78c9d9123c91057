"""`torch.cuda` with no GPU. Its tensors are the CPU's, with a mark on their storage."""
