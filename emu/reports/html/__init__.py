"""The web page and the notebook's table."""
