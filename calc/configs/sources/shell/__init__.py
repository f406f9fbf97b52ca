"""Reads a shell script without running it. `interpreter.py` is the way in."""
