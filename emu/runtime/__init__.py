"""Real processes on real tensors."""
