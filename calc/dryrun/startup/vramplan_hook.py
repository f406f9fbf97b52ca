"""Loads the dry run's hook into a Python process of the user's command."""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path


class Started(Warning):
    """Never raised. PYTHONWARNINGS names it, so Python imports this module even if our sitecustomize is hidden."""


def _load() -> None:
    """vramplan's package comes in under another name, and without its __init__, which needs our own libraries."""
    spec = ModuleSpec("vramplan_calc", None, is_package=True)
    spec.submodule_search_locations = [str(Path(__file__).parents[2])]
    sys.modules[spec.name] = module_from_spec(spec)
    import_module("vramplan_calc.dryrun.hook.install").install()


try:
    _load()
except Exception as error:  # Python would print it and go on, and the script would really train.
    print("A dry run needs Python 3.10 or later, and its own variables:", repr(error), file=sys.stderr, flush=True)
    os._exit(1)
