"""Which of a scenario's fields bear on its run, and where two scenarios differ in those."""

from typing import Any

from calc.hardware.gpus import find_gpu
from calc.job import settings
from calc.job.resolving import has_usual_host_ram
from calc.job.tasks import task_of
from calc.job.unmodelled import may_need_more
from calc.models.presets import find_preset
from calc.models.source import load_model
from calc.scenario import Scenario, field_specs

_DETAILS = {"max_lora_rank": "max_loras", "draft_tokens": "draft_model"}  # each is idle without the other
_SET_BY_ZERO = ("master_weights", "adapter_dtype", "kbit_upcast")


def resolve(scenario: Scenario) -> Scenario:
    """Every field worked out, with no trace of a step."""
    if scenario.kind == "inference":
        from calc.serving import resolving  # only here, so that the training page starts without it

        return resolving.resolve(scenario)[0].scenario
    return settings.resolve(scenario, load_model(scenario.model), find_gpu(scenario.gpu))


def compute_dtype(run: Scenario) -> str:
    return run.weight_dtype if run.autocast == "none" else run.autocast


def in_effect(scenario: Scenario) -> dict[str, Any]:
    """A resolved scenario's fields, less those that its method, sharding or engine makes idle."""
    names = (name for name, spec in field_specs().items() if scenario.kind in spec.kinds)
    return {name: getattr(scenario, name) for name in names if _applies(scenario, name)}


def _applies(scenario: Scenario, name: str) -> bool:
    if scenario.kind == "inference":
        from calc.serving.engines import ENGINES, ENGINES_FIELDS  # as in `resolve`

        is_taken = name not in ENGINES_FIELDS or name in ENGINES[scenario.engine].fields
        return is_taken and (name not in _DETAILS or bool(getattr(scenario, _DETAILS[name])))
    if name == "sharded_init":
        return scenario.sharding in settings.SHARDS_WEIGHTS
    if name in _SET_BY_ZERO and scenario.sharding in settings.ZERO:
        return False
    return name == "quantization" or settings.applies(scenario, name)


def differences(wanted: Scenario, actual: Scenario) -> dict[str, tuple[Any, Any]]:
    """Each field that is in effect in `wanted` and is otherwise in `actual`: its two values."""
    wanted, actual = resolve(wanted), resolve(actual)
    values = {name: (value, getattr(actual, name)) for name, value in in_effect(wanted).items()}
    found = {name: pair for name, pair in values.items() if _unordered(pair[0]) != _unordered(pair[1])}
    if "model" in found and load_model(wanted.model).key == load_model(actual.model).key:
        del found["model"]
    if "teacher" in found and all(found["teacher"]) and len({load_model(own).key for own in found["teacher"]}) == 1:
        del found["teacher"]
    saved_apart = set(wanted.lora_modules_to_save) ^ set(actual.lora_modules_to_save)
    if saved_apart <= {"classifier", "score"} and not task_of(wanted).language:  # trained in any case
        found.pop("lora_modules_to_save", None)
    if wanted.quantization == actual.quantization != "none":  # LoRA on a quantised base is QLoRA
        found.pop("method", None)
    if set(may_need_more(wanted.unmodelled)) == set(may_need_more(actual.unmodelled)):
        found.pop("unmodelled", None)
    if "draft_model" in found and _is_one_preset(*found["draft_model"]):
        del found["draft_model"]
    if wanted.engine == "llama.cpp" and set(found.get("kv_dtype", ())) == {"auto", "fp16"}:  # its default
        del found["kv_dtype"]
    if has_usual_host_ram(wanted) and has_usual_host_ram(actual):
        found.pop("host_ram_gib", None)
    if "rollout_context" in found and max(length or 0 for length in found["rollout_context"]) <= wanted.seq_len:
        del found["rollout_context"]
    if "saves" in found and _gathered(wanted) == _gathered(actual):
        del found["saves"]
    both_zero = wanted.sharding in settings.ZERO and actual.sharding in settings.ZERO
    is_cast = both_zero or wanted.framework == actual.framework == "megatron"
    if is_cast and compute_dtype(wanted) == compute_dtype(actual):  # these cast the whole model to it
        found = {name: pair for name, pair in found.items() if name not in ("weight_dtype", "autocast")}
    return found


def _is_one_preset(first: Any, second: Any) -> bool:
    preset = find_preset(str(first))
    return preset is not None and preset is find_preset(str(second))


def _gathered(run: Scenario) -> str:
    """What a save has to collect from other ranks. ZeRO leaves the optimizer's states where they are."""
    if run.sharding not in settings.SHARDS_WEIGHTS:
        return "none"
    return "weights" if run.sharding in settings.ZERO and run.saves == "all" else run.saves


def _unordered(value: Any) -> Any:
    return set(value) if isinstance(value, tuple) else value
