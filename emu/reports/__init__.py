"""Shows results. Everything here draws from the stored form, so a file can be shown again."""
