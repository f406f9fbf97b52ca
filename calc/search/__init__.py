"""The search for other settings, and the advisor, the fix and the sweep that ask it."""
