"""`python -m benchmarks [NAME...]` measures the speed and memory figures that the docs give."""
