"""Plays a script on the virtual card, in one of the environments that users have."""

import os
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from calc.dryrun.running import Request, outcome_of
from calc.hardware.gpus import find_gpu
from tests.support import ROOT, unavailable

# .ci/environments makes the last two. "new" is a CUDA build of torch with every library; "old" has torch 2.6.
ENVIRONMENTS = {
    "main": Path(sys.executable).parents[1],
    "new": ROOT / os.environ.get("VRAMPLAN_NEW_VENV", ".venv-new"),
    "old": ROOT / os.environ.get("VRAMPLAN_OLD_VENV", ".venv-old"),
}
EVERY_ENVIRONMENT = ["main", *(pytest.param(name, marks=pytest.mark.slow) for name in ("new", "old"))]


class Played(NamedTuple):
    recording: dict | None
    trainer: dict | None
    printed: str

    def findings(self, code):
        return [finding for finding in self.recording["findings"] if finding["code"] == code]


def in_environment(name, *words):
    """The command, with that environment's programs first on PATH."""
    programs = ENVIRONMENTS[name] / "bin"
    if not (programs / "python").exists():
        unavailable(f"there is no environment {name!r}: run .ci/environments")
    return [f"PATH={programs}{os.pathsep}{os.environ['PATH']}", *map(str, words)]


def play(script, *arguments, environment="main", launcher="python", gpu="a100-sxm-80gb", **options):
    """The script is text, which goes into the working folder, or a path. `options` are those of a `Request`."""
    if isinstance(script, str):
        Path("script.py").write_text(textwrap.dedent(script).lstrip("\n"))
        script = "script.py"
    command = in_environment(environment, *launcher.split(), script, *arguments)
    printed = []
    try:
        outcome = outcome_of(Request(command, find_gpu(gpu), **options), printed.append)
    finally:
        print(b"".join(printed).decode())  # pytest shows it if the test fails.
    return Played(*outcome, b"".join(printed).decode())
