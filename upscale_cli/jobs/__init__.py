"""Enlarging files: one, or a batch."""
