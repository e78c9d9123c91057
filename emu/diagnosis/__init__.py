"""`emu diagnose`: holds benchmark logs against a machine, and looks for the defect that explains them."""
