"""The parts of the Team plan page."""
