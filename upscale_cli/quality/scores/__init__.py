"""How close a result is to its original."""
