"""What lets an ordinary script run on inside the sandbox. None of it protects anything: the kernel does that.

It is loaded by the user's Python, from 3.10 on, so it imports only the standard library.
"""
