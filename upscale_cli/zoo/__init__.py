"""Others' models by name: which there are, and getting each from its makers once."""
