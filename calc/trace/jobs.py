"""The worker's jobs for training. Arguments and replies are JSON."""

from typing import Any

from calc.trace.building import build_model, make_config
from calc.trace.inventory import take_inventory


def inventory(config: dict[str, Any], remote_code: bool = False) -> dict[str, Any]:
    make_config(config, remote_code=remote_code)
    return take_inventory(build_model(config))
