"""Reads what the virtual card recorded, and answers from it for any card. It needs no torch, and runs nobody's code."""
