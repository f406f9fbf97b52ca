"""GPUs, and the machine that we run on."""
