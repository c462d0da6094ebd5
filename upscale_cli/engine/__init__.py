"""Arrays in, larger arrays out: tiles, devices and precisions."""
