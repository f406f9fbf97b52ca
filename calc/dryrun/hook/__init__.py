"""What a dry run changes in each Python process of the user's command.

It runs in the user's environment, so its imports are relative, and it takes only `card/` and the sandbox's `inside/`
from the rest of vramplan. A library is patched when the script imports it, and never imported for that.
"""
