"""The commands, one a file. The only part that prints or exits."""
