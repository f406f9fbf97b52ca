"""What the training and serving pages share below the answer. Each has a `render(view, result)`."""
