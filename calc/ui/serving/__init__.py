"""The parts of the serving page."""
