"""A scenario as a launch config. Each export is read back, and what comes back different is reported."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from calc.configs.comparing import differences, in_effect, resolve
from calc.configs.exports import servers
from calc.configs.exports.formats import FORMATS, LAUNCH, ExportFormat
from calc.configs.exports.jobs import job_notes, other_job
from calc.configs.exports.splitting import SPLIT_FIELDS, other_split, split_notes
from calc.configs.exports.user_settings import UserSettings, user_settings_of
from calc.configs.exports.weights import checkpoint, checkpoint_of
from calc.configs.findings import PLACEHOLDER, shown
from calc.configs.reading import Reading, read_documents
from calc.configs.sources import open_content
from calc.configs.tools import common, deepspeed, torchtitan, trainer
from calc.configs.tools.run import ALLOCATOR_VARIABLE
from calc.errors import InputError, did_you_mean, quoted
from calc.estimation import estimate
from calc.hardware.gpus import find_gpu
from calc.job.building import job_of
from calc.job.resolving import has_usual_host_ram
from calc.job.settings import ZERO, applies
from calc.models.source import load_model
from calc.results.notes import refusals_among
from calc.results.records import Record
from calc.scenario import Scenario, as_scenario, field_specs
from calc.training.refusals import findings_of

_ALWAYS_CARRIED = ("gpu", "micro_batch", "checkpointing", "optimizer")  # tools differ in their defaults for these


@dataclass(frozen=True)
class Export(Record):
    file_name: str
    language: str
    text: str
    notes: tuple[str, ...]


def export(name: str, scenario: Scenario, reading: Reading | None = None) -> Export:
    """With the `reading` of the user's files, it keeps their other settings, such as the learning rate."""
    form = FORMATS.get(name.strip().lower())
    if form is None:
        raise InputError(f"{quoted(name)} is not one of {', '.join(FORMATS)}.{did_you_mean(name, FORMATS)}")
    if scenario.kind not in form.kinds:
        fitting = ", ".join(name for name, other in FORMATS.items() if scenario.kind in other.kinds)
        raise InputError(f"That format is for kind: {form.kinds[0]}. For {scenario.kind}, export one of {fitting}.")
    scenario = resolve(scenario)
    engine = name.strip().lower()
    if engine in ("sglang", "llama.cpp") and scenario.engine != engine:
        raise InputError(f"That format is for {engine}, whose memory differs. Set engine to {engine} first.")
    if form.elsewhere and scenario.kind == "training" and (reason := other_split(name.strip().lower(), scenario)):
        raise InputError(reason)
    if form.elsewhere and (reason := refusal(scenario) or other_job(name.strip().lower(), scenario)):
        raise InputError(reason)
    if form.elsewhere and scenario.kind == "training" and applies(scenario, "rollout"):
        for note in estimate(scenario).refusals:  # an engine's also depend on the room that it has
            raise InputError(f"This run won't start. {note.text}")
    carried = _carried(scenario, form)
    kept = user_settings_of(reading, name.strip().lower(), scenario)
    text = form.write(scenario, carried, kept.keys)
    return Export(form.file_name, form.language, text, tuple(_notes(scenario, form, text, carried, kept)))


def refusal(scenario: Scenario) -> str | None:
    """Why no launch config gives this resolved run."""
    if scenario.kind != "training":
        return servers.refusal(scenario)
    for note in refusals_among(findings_of(job_of(scenario))):
        return f"This run won't start. {note.text}"
    if scenario.framework != "transformers":  # they have kernels of their own
        return None
    if trainer.wants_liger(scenario) and not trainer.uses_liger(scenario):
        return (
            f"Liger silently skips {load_model(scenario.model).inventory.architecture}, so no config gives it a fused "
            "loss or fused kernels. Set loss to standard or chunked, and turn fused_kernels off."
        )
    return None


def allocator_setting(allocator: str) -> str:
    return f"Launch with {ALLOCATOR_VARIABLE}=expandable_segments:{allocator == 'expandable'} in the environment."


def _name_of(form: ExportFormat) -> str:
    return next(name for name, other in FORMATS.items() if other is form)


def _carried(scenario: Scenario, form: ExportFormat) -> dict[str, Any]:
    """What the format has no key for, so that the file alone gives the estimate back."""
    specs = field_specs()
    fields = {name: value for name, value in in_effect(scenario).items() if name in form.elsewhere}
    if form is FORMATS["deepspeed"] and scenario.sharding in ZERO and scenario.autocast != "none":
        fields["weight_dtype"] = scenario.weight_dtype  # as it is loaded, before DeepSpeed casts it
    if form is FORMATS["torchtitan"]:
        is_named = bool(torchtitan.flavor_of(scenario))
    else:
        is_named = form.names_model and form not in (FORMATS["llama.cpp"], FORMATS["megatron"])
        is_named = is_named and bool(checkpoint(scenario)[0])
    if is_named:
        fields.pop("model", None)
    if form is FORMATS["trl"]:
        said_by_keys = {
            "loss": scenario.objective == "sft" or scenario.loss != "chunked",
            "objective": scenario.objective != "reward",
            "teacher": scenario.teacher and checkpoint_of(scenario.teacher)[0],
            "seq_len": not applies(scenario, "rollout"),
        }
        fields = {name: value for name, value in fields.items() if not said_by_keys.get(name)}
    if scenario.usd_per_gpu_hour == find_gpu(scenario.gpu).usd_per_hour:
        fields.pop("usd_per_gpu_hour", None)
    if has_usual_host_ram(scenario):
        fields.pop("host_ram_gib", None)
    served = servers.carried_by(_name_of(form), scenario) if scenario.kind == "inference" else {}
    has_tower = "images" in fields and load_model(scenario.model).inventory.has_tower
    return (
        served
        | ({"images": 0} if has_tower else {})
        | {
            name: value
            for name, value in fields.items()
            if value is not None and (specs[name].depends or name in _ALWAYS_CARRIED or value != specs[name].default)
        }
    )


def _notes(
    scenario: Scenario, form: ExportFormat, text: str, carried: dict[str, Any], kept: UserSettings
) -> Iterator[str]:
    if not form.elsewhere:
        return
    model = {"model": scenario.model} if "model" in carried else {}
    read_back = as_scenario(read_documents([open_content(text, form.file_name)], model).scenario)
    is_other_engine = scenario.kind == "inference" and read_back.engine != scenario.engine
    if is_other_engine and (reason := servers.refusal(read_back)):
        raise InputError(reason)
    found = differences(scenario, read_back)
    if not scenario.max_sequences:  # it was left to us, and a recurrent model's server needs one
        found.pop("max_sequences", None)
    if scenario.kind == "training" and (lost := [name for name in SPLIT_FIELDS if name in found]):
        listed = ", ".join(f"{name} {shown(found[name][0])}" for name in lost)
        raise InputError(f"{form.file_name} can't express {listed}. Change that, or export scenario.")
    yield from unsaid(found, form.file_name)
    if scenario.kind == "training":
        yield from split_notes(scenario)
    if not form.names_model:
        told_apart = (*LAUNCH, "allocator", "saves", "unmodelled")
        others = ", ".join(f"{name} {shown(value)}" for name, value in carried.items() if name not in told_apart)
        yield f"{form.file_name} has no key for these, so set them in your training code: {others}."
    if "allocator" in carried and form is not FORMATS["trainer"]:
        yield allocator_setting(scenario.allocator)
    if unset := [name for name in scenario.unmodelled if name not in kept.gaps]:
        yield f"{form.file_name} has no settings for what we don't model: {', '.join(unset)}."
    if kept.dropped:
        yield f"Of your own keys, {form.file_name} leaves out {', '.join(kept.dropped)}."
    if form is FORMATS["trl"]:
        yield from job_notes(scenario)
    if form is FORMATS["trl"] and scenario.loss == "standard" and applies(scenario, "loss"):
        yield "TRL 1.20 never holds all the logits, so there the run needs less: set loss to chunked for its figure."
    if (
        form is FORMATS["trl"]
        and not scenario.padding
        and (scenario.micro_batch > 1 or scenario.objective in ("dpo", "reward"))
    ):
        yield "This estimate is for rows of one length. If yours differ, TRL pads them: turn padding on."
    if deepspeed.zero_stage(scenario) == 3 and common.uses_deepspeed(scenario) and scenario.saves == "none":
        yield "Checkpoints stay sharded. For one file of weights, set saves to weights, which takes host RAM."
    if PLACEHOLDER in text and form is FORMATS["torchtitan"]:
        yield f"torchtitan has no flavor of these dimensions. Add one, and name it in place of {PLACEHOLDER}."
    elif PLACEHOLDER in text and scenario.kind == "training":
        yield f"This model has no checkpoint on the Hub. Put yours in place of {PLACEHOLDER}."
    if form is FORMATS["trainer"] and "from_config" in text:
        yield "This model has no checkpoint on the Hub, so the script starts from random weights."
    if form is FORMATS["accelerate"] and scenario.nodes > 1:
        yield "On each node, launch with --machine_rank, --main_process_ip and --main_process_port."
    if scenario.kind == "inference":
        yield from servers.notes(_name_of(form), scenario, text, kept)
    yield from requirements(scenario)


def unsaid(found: dict[str, tuple[Any, Any]], where: str) -> list[str]:
    listed = "; ".join(f"{name}: {shown(wanted)} (it will be {shown(got)})" for name, (wanted, got) in found.items())
    return [f"{where} can't express {listed}. That run differs from this one: estimate the file itself."] * bool(found)


def requirements(scenario: Scenario, before: Scenario | None = None, fused_loss: str = "liger-kernel") -> list[str]:
    """What the run needs besides its config, less what a run `before` needed already."""
    if scenario.kind == "inference":
        return servers.requirements(scenario)
    needed = _packages(scenario, fused_loss) - (_packages(before, fused_loss) if before else set())
    return [f"To install: {', '.join(sorted(needed))}."] * bool(needed)


def _packages(scenario: Scenario, fused_loss: str) -> set[str]:
    if scenario.framework != "transformers":
        needs = {
            "transformer-engine": scenario.framework == "megatron",
            "torchao": scenario.framework == "torchtitan" and scenario.fp8,
        }
        return {name for name, used in needs.items() if used}
    packages = {
        "bitsandbytes": scenario.quantization != "none" or "bit" in scenario.optimizer,
        "deepspeed": common.uses_deepspeed(scenario),
        "flash-attn": scenario.attention == "flash",
        fused_loss: scenario.loss == "fused",
    }
    return {name for name, used in packages.items() if used} | ({"liger-kernel"} if scenario.fused_kernels else set())
