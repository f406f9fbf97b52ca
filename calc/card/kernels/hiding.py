"""Keeps a real GPU from the libraries that reach one without torch. This module needs no torch either."""

import os
from functools import cache
from typing import Any

from ..replacing import wrap

_VARIABLE = "CUDA_VISIBLE_DEVICES"


@cache
def hide_cards_from_driver() -> None:
    """CUDA's driver reads the C library's copy of the variable. The script reads Python's, which stays as it was."""
    os.putenv(_VARIABLE, "")

    def keep_hidden(usual: Any, name: Any, *value: Any) -> None:
        if os.fsdecode(name) != _VARIABLE:
            usual(name, *value)

    wrap(os, "putenv")(keep_hidden)
    wrap(os, "unsetenv")(keep_hidden)
