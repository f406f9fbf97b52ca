"""The only code that imports torch, transformers, accelerate or peft. It runs in the worker process."""
