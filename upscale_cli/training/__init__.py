"""Training: data, damage, recipes and the loop."""
