"""The advisor and the fleet planner."""
