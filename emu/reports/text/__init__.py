"""Reports for a terminal, or for pasting into a paper."""
