"""The advisor's parts: what can change, how each candidate is judged, and the search."""
