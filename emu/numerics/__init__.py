"""Number formats, the arithmetic that ranks do in them, and the verification of its results."""
