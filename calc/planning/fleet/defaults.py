"""Files and links hold every resolved field, so that they keep their meaning. Tables show only what was chosen."""

from contextlib import suppress
from typing import Any

from calc.configs.comparing import in_effect, resolve
from calc.errors import InputError
from calc.planning.fleet.format import Plan, Workload
from calc.scenario import GPUS_PER_NODE, Scenario

_CHOSEN = {"gpu", "gpus", "nodes", "sharding", "offload", "tensor_parallel", "pipeline_parallel", "batch"}
_FROM_THE_POOL = {"host_ram_gib", "usd_per_gpu_hour"}
# Their defaults depend on the GPU, on how many there are, or on the sharding.
_FOLLOWING = {"weight_dtype", "autocast", "kbit_upcast", "overlap_comm", "gpu_memory_utilization", "max_batched_tokens"}
LEFT_TO_THE_PLANNER = frozenset(_CHOSEN | _FROM_THE_POOL | _FOLLOWING)
_ALWAYS_SHOWN = ("model", "kind", "tokens", "method")


def settled(plan: Plan) -> Plan:
    """With every default written out, but for the planner's."""
    fleet = tuple(pool.model_copy(update={"usd_per_gpu_hour": pool.price}) for pool in plan.fleet)
    return plan.model_copy(update={"fleet": fleet, "workloads": tuple(map(_settled, plan.workloads))})


def _settled(workload: Workload) -> Workload:
    given = workload.scenario
    with suppress(InputError):  # a model that can't be read now is saved as it was typed
        values = in_effect(resolve(given))
        fields = {k: v for k, v in values.items() if k not in LEFT_TO_THE_PLANNER and v not in (None, ())}
        return workload.model_copy(update={"scenario": given.model_copy(update=fields)})
    return workload


def trimmed(workload: Workload) -> Workload:
    """Without the fields that only repeat their default."""
    given = workload.scenario.to_dict()
    kept = {name: value for name, value in given.items() if name in _ALWAYS_SHOWN or name in LEFT_TO_THE_PLANNER}
    if len(kept) < len(given):
        with suppress(InputError):
            engine = {"engine": given["engine"]} if given.get("engine", "vllm") != "vllm" else {}
            defaults = resolve(Scenario(**kept | engine)).to_dict()
            changed = {name: value for name, value in given.items() if name not in defaults or value != defaults[name]}
            return workload.model_copy(update={"scenario": Scenario(**changed | kept | engine)})
    return workload


def for_the_planner(run: Scenario, keep_hardware: bool) -> dict[str, Any]:
    """A result's scenario as a workload's. The pool gives the price and the RAM, and the hardware unless it is kept."""
    fields = {name: value for name, value in in_effect(run).items() if value is not None}
    dropped = _FROM_THE_POOL | {"batch"}
    if not keep_hardware:
        dropped |= _CHOSEN | {"measured_step_seconds", "max_memory"}
        bare = {name: value for name, value in fields.items() if name not in _FOLLOWING}
        defaults = resolve(Scenario(**bare))
        dropped |= {name for name in _FOLLOWING & set(fields) if fields[name] == getattr(defaults, name)}
    elif run.nodes == -(-run.gpus // GPUS_PER_NODE):
        dropped |= {"nodes"}  # only the default: a pool's nodes may be of another size
    return {name: value for name, value in fields.items() if name not in dropped}
