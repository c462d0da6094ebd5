"""srup: a fast image upscaler."""
