"""GPUs without torch: the price of an operator, streams in emulated time, and the replay of traced ranks."""
