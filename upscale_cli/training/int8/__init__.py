"""Fitting a finished run's int8 form."""
