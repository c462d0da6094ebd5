"""What one step does: its losses and its update."""
