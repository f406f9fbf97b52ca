"""A script may start another with variables of its own choosing, which would drop the hook."""

import os
import subprocess
from typing import Any

from ...card.replacing import wrap

_OURS = {name: value for name, value in os.environ.items() if name.startswith("VRAMPLAN_") or name == "BASH_ENV"}


def pass_hook_on() -> None:
    @wrap(subprocess.Popen, "__init__")
    def init(usual: Any, self: Any, *arguments: Any, **keywords: Any) -> None:
        given = os.environ if keywords.get("env") is None else keywords["env"]
        variables = {**_OURS, **{os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}}
        hook = _OURS["VRAMPLAN_HOOK"]
        others = [folder for folder in variables.get("PYTHONPATH", "").split(os.pathsep) if folder != hook]
        variables["PYTHONPATH"] = os.pathsep.join([hook, *others] if any(others) else [hook])
        usual(self, *arguments, **{**keywords, "env": variables})
