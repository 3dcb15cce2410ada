"""The transformer, its starting weights and its files."""
