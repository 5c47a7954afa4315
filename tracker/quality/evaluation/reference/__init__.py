"""Compares a result with the tracks that another program, or another run, found in the same events."""
