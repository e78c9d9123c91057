"""Other people's tools: PyTorch and pytest. Nothing here is imported until it is used."""
