"""Model size and serving: weight formats, caches, engines and placement."""
