"""The timing model: what operations cost, and when they finish."""
