"""Users' files in, launch configs out."""
