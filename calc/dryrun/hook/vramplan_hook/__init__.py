"""What a dry run changes in each Python process of the user's command.

It runs in the user's environment, from Python 3.9 on, so it imports nothing of vramplan's. A library is patched when
the script imports it, and never imported for that.
"""

import os
import sys


class Started(Warning):
    """Never raised. PYTHONWARNINGS names it, so Python imports this package even if our sitecustomize is hidden."""


def _install() -> None:
    from . import channel, children, devices, guards, launchers, saves, trainers, weights
    from .patching import Finder

    channel.record_faults()
    channel.show_presence()
    if "torch" in sys.modules:
        channel.refuse(
            "A sitecustomize or a .pth file imports torch before the dry run can step in, so the script would really "
            "train. Put its folder last, as in PYTHONPATH=$PYTHONPATH:src, or import torch later."
        )
    children.pass_hook_on()
    saves.install()
    parts = (devices, launchers, guards, saves, weights, trainers)
    patches = [patch for part in parts for patch in part.PATCHES]
    sys.meta_path.insert(0, Finder(patches, guards.TRACKERS, guards.REFUSED))


try:
    _install()
except Exception as error:  # Python would print it and go on, and the script would really train
    print("A dry run needs Python 3.9 or later, and its own variables:", repr(error), file=sys.stderr, flush=True)
    os._exit(1)
