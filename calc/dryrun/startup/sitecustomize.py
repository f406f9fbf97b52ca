"""Python imports this as it starts, because a dry run puts this folder on PYTHONPATH."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

import vramplan_hook  # noqa: F401

# The project or the environment may have one of its own, which this one hides. It runs next, under its own name.
_others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
_hidden = PathFinder.find_spec("sitecustomize", _others)
if _hidden and _hidden.loader:
    sys.modules[__name__] = module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
