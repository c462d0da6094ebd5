"""The built-in weight files."""
