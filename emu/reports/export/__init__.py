"""Files for other tools: figures, CSV, traces and libraries' tuning files."""
