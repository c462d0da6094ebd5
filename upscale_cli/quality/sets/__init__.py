"""Data sets: finding them, and making the inputs that the papers use."""
