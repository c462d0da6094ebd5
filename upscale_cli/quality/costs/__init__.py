"""What a model costs: parameters, MACs, time and memory."""
