"""FSDP's keys, as the Trainer, Axolotl and accelerate each take them."""

import re
from typing import Any

from calc.configs.config import Config, Entry, is_on, word
from calc.configs.findings import Strength
from calc.configs.tools.common import switched, uses_fsdp
from calc.errors import InputError, quoted
from calc.job.shardings import SHARDINGS
from calc.scenario import Scenario
from calc.units import parse_count, parse_switch

FSDP_FIELDS = ("sharding", "offload", "reshard_after_forward", "hybrid_shard", "backward_prefetch", "sharded_init")
SHARDING_FIELDS = (*FSDP_FIELDS, "saves")
# In the order of accelerate's numbers, 1 to 5 (utils/constants.py).
STRATEGIES = {
    "full_shard": {"reshard_after_forward": True},
    "shard_grad_op": {"reshard_after_forward": False},
    "no_shard": {},
    "hybrid_shard": {"reshard_after_forward": True, "hybrid_shard": True},
    "hybrid_shard_zero2": {"reshard_after_forward": False, "hybrid_shard": True},
}


def read_fsdp(config: Config, default_version: int | None = None, offload_key: str = "cpu_offload") -> None:
    """The Trainer's `fsdp`: true, a string of options or a list of them. Axolotl also takes `fsdp_config` alone."""
    entry = config.first("fsdp") or (config.first("fsdp_config") if default_version else None)
    if entry is None or not is_on(entry.value):
        return
    config.state(entry, "sharding", "fsdp")
    options = re.findall(r"\w+", word(entry.value)) if isinstance(entry.value, str | list) else []
    for option in options:
        if option in STRATEGIES:
            _state_strategy(config, entry, option)
        elif option == "offload":
            config.state(entry, "offload", "all")
    read_fsdp_config(config, offload_key)
    path = config.first("fsdp_config")
    if path and isinstance(path.value, str):
        config.mark_unmodelled(path, "unread_fsdp_config")
    config.assume("fsdp_version", default_version or 2, "Axolotl's default" if default_version else "Trainer's default")
    for field in ("backward_prefetch", "sharded_init"):
        config.assume(field, False, "the Trainer's default")
    config.assume("full_state_dict", True, "the Trainer's default")


def _state_strategy(config: Config, entry: Entry, name: str) -> None:
    if name == "no_shard":
        config.retract("sharding")
        config.state(entry, "sharding", "ddp")
    for field, value in STRATEGIES[name].items():
        config.state(entry, field, value)


def _strategy_named(value: object) -> str:
    names = {str(number): name for number, name in enumerate(STRATEGIES, 1)} | {name: name for name in STRATEGIES}
    names |= dict.fromkeys(("true", "yes", "on"), "full_shard") | dict.fromkeys(("false", "no", "off"), "shard_grad_op")
    text = word(value).replace("-", "_").removesuffix(".0")
    if text not in names:
        raise InputError(f"{quoted(value)} is not true, false or one of {', '.join(STRATEGIES).upper()}")
    return names[text]


def _fsdp_version(value: object) -> int:
    version = parse_count(value)
    if version not in (1, 2):
        raise InputError(f"the FSDP version is 1 or 2, not {version}")
    return version


def read_fsdp_config(config: Config, offload_key: str, default_wrap: str = "transformer_based_wrap") -> None:
    def keys(*names: str) -> list[str]:
        return [f"fsdp_config.{prefix}{name}" for name in names for prefix in ("fsdp_", "")]

    config.read_field("fsdp_version", "fsdp_version", *keys("version"), read=_fsdp_version)
    if entry := config.first(*keys("sharding_strategy", "reshard_after_forward")):
        _state_strategy(config, entry, entry.read(_strategy_named))
    if config.read_field("offload", *keys(offload_key), read=switched("all", "none")) is None:
        for entry in config.all_on(*keys("offload_params", "cpu_offload")):
            config.ignore(entry, f"This tool reads only {offload_key} here, so nothing is offloaded.")
            config.assume("offload", "none", f"{offload_key} is not set")
    config.read_field("sharded_init", *keys("cpu_ram_efficient_loading"))
    config.read_field(
        "backward_prefetch", *keys("backward_prefetch"), read=lambda policy: word(policy) == "backward_pre"
    )
    # Where this is off, the training arguments can still turn checkpointing on.
    for entry in config.all(*keys("activation_checkpointing")):
        on = entry.read(parse_switch)
        config.state(entry, "checkpointing", on, Strength.STRONG if on else Strength.HINT)
    config.read_field(
        "full_state_dict", *keys("state_dict_type"), read=lambda name: word(name) in ("full_state_dict", "1")
    )
    wrap = config.first(*keys("auto_wrap_policy"))
    policy = word(wrap.value) if wrap else default_wrap
    entry = wrap or config.first("fsdp_config", "distributed_type")
    if entry and policy != "transformer_based_wrap":
        config.mark_unmodelled(entry, "unwrapped_fsdp" if policy == "no_wrap" else "other_wrap_policy")


def strategy(scenario: Scenario) -> str:
    wanted = {"reshard_after_forward": scenario.reshard_after_forward}
    if scenario.hybrid_shard:
        wanted["hybrid_shard"] = True
    return next(name for name, fields in STRATEGIES.items() if fields == wanted)


def fsdp_config(scenario: Scenario, offload_key: str, version_key: str) -> dict[str, Any] | None:
    if not uses_fsdp(scenario):
        return None
    fsdp1 = SHARDINGS[scenario.sharding].fsdp_version == 1
    config = {
        version_key: 1 if fsdp1 else 2,
        "auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
        "reshard_after_forward": strategy(scenario) if fsdp1 else scenario.reshard_after_forward,
        offload_key: scenario.offload != "none",
        "cpu_ram_efficient_loading": scenario.sharded_init,
        "state_dict_type": "SHARDED_STATE_DICT" if scenario.saves == "none" else "FULL_STATE_DICT",
    }
    return config | ({"backward_prefetch": "BACKWARD_PRE"} if fsdp1 and scenario.backward_prefetch else {})
