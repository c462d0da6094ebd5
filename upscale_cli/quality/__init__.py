"""Scores and costs, by the papers' protocol."""
