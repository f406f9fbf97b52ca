"""The virtual card: it makes a user's own Python believe that it has a CUDA card, and records what is asked of it.

A tensor on the card is a CPU tensor on the device `cpu:0`, which torch's C++ keeps apart from the host's `cpu` just as
it would `cuda:0`. Only Python is shown the other name. `install.py` is the way in.

The user's Python loads this folder, from 3.10 on. So its imports are relative, and it needs only torch, `record/`
and the allocator.
"""
