"""What must change along with a swept field, so that each row is still the same job."""

from typing import Any

from calc.hardware.gpus import find_gpu
from calc.scenario import GPUS_PER_NODE, MEASURED_FIELDS, Scenario
from calc.search.advice.space import Changes

_MEASURED = ("measured_step_seconds", "mfu", *MEASURED_FIELDS)
_KEEP_THE_SPEED = {"usd_per_gpu_hour", "tokens", "goodput", "host_ram_gib", "host_safety_factor", *_MEASURED}
_LOAD = {"batch", "requests_per_second", "max_first_token_seconds", "min_tokens_per_second"}
_DTYPES = ("weight_dtype", "autocast", "adapter_dtype")


def with_followers(given: Scenario, swept: Changes) -> Changes:
    """None returns a field to its default. Only what the scenario states has to follow."""
    stated = {name: value for name, value in given.to_dict().items() if value is not None}
    now = given.to_dict()
    moved = {name for name, value in swept.items() if value != now.get(name, getattr(given, name))}
    followers: Changes = {}
    if moved - _KEEP_THE_SPEED - _LOAD:
        followers |= dict.fromkeys(_MEASURED)
    elif moved & _LOAD:
        from calc.serving.resolving import measured_load  # only here, so that training starts without it

        swept = measured_load(given) | swept
    if "gpu" in moved:
        followers |= _of_the_card(given, stated, swept["gpu"])
    if "gpus" in moved:
        per_node = given.gpus // given.nodes if given.nodes > 1 else GPUS_PER_NODE
        followers["nodes"] = swept["gpus"] // per_node if swept["gpus"] % per_node == 0 else None
        followers |= {"sharding": None} if stated.get("sharding") == "none" else {}
    if "method" in moved:
        followers |= {"quantization": None, "kbit_upcast": None, "quantize_experts": None}
        if "full" in (given.method, swept["method"]):  # adapters take a 16-bit base, and a full fine-tune may not
            followers |= {"weight_dtype": None, "master_weights": None}
    followers = {name: value for name, value in followers.items() if stated.get(name, value) != value}
    return swept | {name: value for name, value in followers.items() if name not in swept}


def _of_the_card(given: Scenario, stated: dict[str, Any], gpu: Any) -> Changes:
    card = find_gpu(gpu)
    followers: Changes = {"usd_per_gpu_hour": None}  # it was the other card's
    if not card.traits.ampere_features:
        followers |= {name: card.half_dtype for name in _DTYPES if stated.get(name) == "bf16"}
        followers |= {"attention": "sdpa"} if given.attention == "flash" else {}
    return followers


def changed(given: Scenario, changes: Changes) -> Scenario:
    return Scenario(**given.to_dict() | changes)
