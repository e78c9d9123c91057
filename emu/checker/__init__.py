"""Proves that a schedule is a correct collective, or says where it is not."""
