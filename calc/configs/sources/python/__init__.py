"""Reads a Python script without running it. `script.py` is the way in."""
