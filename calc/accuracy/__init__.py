"""Our predictions beside measured runs, and the fits that rest on those runs."""
