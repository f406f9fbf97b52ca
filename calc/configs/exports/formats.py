"""Each format that a scenario is written in, and what it leaves to the launcher."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import yaml

from calc.configs.exports import servers
from calc.configs.exports.script import training_script
from calc.configs.exports.text import command, comment
from calc.configs.exports.weights import checkpoint, checkpoint_of
from calc.configs.findings import PLACEHOLDER
from calc.configs.reading import CARRIED
from calc.configs.tools import (
    accelerate,
    deepspeed,
    fsdp,
    megatron,
    megatron_model,
    splits,
    torchtitan,
    trainer,
    trl,
)
from calc.configs.tools.run import ALLOCATOR_VARIABLE, EXPANDABLE
from calc.configs.tools.tool import Keys, Table, nested, written
from calc.job.resolving import has_usual_host_ram
from calc.models.decoder import decoder_of
from calc.models.source import load_model
from calc.results.records import plain
from calc.scenario import FORMAT_VERSION, MEASURED_FIELDS, TRAFFIC_FIELDS, Scenario, field_specs

# Facts about the hardware, the price, the traffic or the run's length, which no launch config needs.
CIRCUMSTANCES = (
    "gpu",
    "host_ram_gib",
    "usd_per_gpu_hour",
    "host_safety_factor",
    "network_gbs",
    "tokens",
    "measured_step_seconds",
    "mfu",
    "goodput",
    "expert_imbalance",
    "engine_version",
    "other_gpus",
    *TRAFFIC_FIELDS,
    *MEASURED_FIELDS,
)
LAUNCH = ("model", "gpus", "nodes", *CIRCUMSTANCES)
_AROUND_THE_STEP = ("allocator", "padding", "saves", "unmodelled")  # no key of the training arguments says these whole
_OF_THE_ROWS = ("images", "image_size", "seq_len")
_TRAINING_FIELDS = frozenset(name for name, spec in field_specs().items() if "training" in spec.kinds)
_PRECISION = ("weight_dtype", "autocast", "master_weights")
_SHARDING = (*fsdp.FSDP_FIELDS, *deepspeed.SIZES, "reduce_dtype")


@dataclass(frozen=True)
class ExportFormat:
    file_name: str
    language: str
    kinds: tuple[str, ...]
    write: Callable[[Scenario, dict[str, Any], Keys], str]  # given the fields to carry, and the user's keys to keep
    elsewhere: Collection[str]  # what this format leaves to the launcher or to the training arguments

    @property
    def names_model(self) -> bool:
        return "lora_rank" not in self.elsewhere


def as_yaml(data: dict[str, Any]) -> str:
    return yaml.safe_dump(plain(data), sort_keys=False, width=1000)


def _deepspeed(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    return json.dumps(deepspeed.json_config(scenario) | kept | {CARRIED: plain(carried)}, indent=2) + "\n"


def _accelerate(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    machine = {"compute_environment": "LOCAL_MACHINE", "machine_rank": 0, "use_cpu": False}
    return comment(carried) + as_yaml(machine | written(accelerate.ROWS, scenario) | kept)


def _with_deepspeed_inline(scenario: Scenario, rows: Table) -> dict[str, Any]:
    arguments = written(rows, scenario)
    if "deepspeed" in arguments:  # the Trainer fills these in, and refuses values that differ from its own
        automatic = dict.fromkeys(("train_batch_size", "gradient_clipping"), "auto")
        arguments["deepspeed"] = deepspeed.json_config(scenario) | automatic
    return arguments


def _launcher(scenario: Scenario) -> str:
    if scenario.gpus == 1 and scenario.sharding == "none" and scenario.offload == "none":
        return "python"
    return _torchrun(scenario)


def _torchrun(scenario: Scenario) -> str:
    nodes = f" --nnodes {scenario.nodes} --rdzv-backend c10d --rdzv-endpoint HOST:PORT" if scenario.nodes > 1 else ""
    return f"torchrun --nproc-per-node {scenario.gpus // scenario.nodes}{nodes}"


def _trainer(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    arguments = _with_deepspeed_inline(scenario, trainer.ROWS)
    script = training_script(scenario, arguments | {"use_cache": scenario.use_cache or None}, kept)
    return f"# Run: {_launcher(scenario)} train.py\n{comment(carried)}{script}"


def _trl(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    name, revision = checkpoint(scenario)
    model = {"model_name_or_path": kept.get("model") or name or PLACEHOLDER}
    model |= {"model_revision": revision} if revision else {}
    if scenario.objective == "distill" and scenario.teacher:
        teacher, revision = checkpoint_of(scenario.teacher)
        model |= {"teacher_model_name_or_path": teacher or PLACEHOLDER}
        model |= {"teacher_model_revision": revision} if revision else {}
    own = {key: value for key, value in kept.items() if key != "model"}
    settings = model | {"output_dir": "output"} | _with_deepspeed_inline(scenario, trl.TRL.rows) | own
    script = "distillation" if scenario.objective == "distill" else scenario.objective
    run = f"{_launcher(scenario)} -m trl.scripts.{script} --config trl.yaml"
    run += " --reward_funcs YOUR_MODULE.FUNCTION" * (scenario.objective == "grpo")
    run += " --dataset_name YOUR_DATASET" * ("dataset_name" not in kept)
    return f"# Run: {_with_allocator(scenario, run)}\n{comment(carried)}{as_yaml(settings)}"


def _with_allocator(scenario: Scenario, line: str) -> str:
    return f"{ALLOCATOR_VARIABLE}={EXPANDABLE} {line}" if scenario.allocator == "expandable" else line


def _megatron(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    flags = megatron_model.flags_of(decoder_of(load_model(scenario.model))) | written(megatron.MEGATRON.rows, scenario)
    trial = {"mock_data": True, "tokenizer_type": "NullTokenizer", "train_iters": 10, "eval_iters": 0, "lr": 1e-4}
    start = _with_allocator(scenario, f"{_torchrun(scenario)} pretrain_gpt.py")
    # With tensor or context parallelism, Megatron refuses to start without this before Blackwell.
    start = "CUDA_DEVICE_MAX_CONNECTIONS=1 " * (scenario.tensor_parallel * scenario.context_parallel > 1) + start
    return comment(carried) + command(start, flags | trial | {"eval_interval": 1000})


def _torchtitan(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    family, flavor = torchtitan.flavor_of(scenario) or ("llama3", PLACEHOLDER)
    keys = {"model.name": family, "model.flavor": flavor}
    keys |= {name: value for row in torchtitan.TORCHTITAN.rows.values() for name, value in row.write(scenario).items()}
    tables = (
        f"\n[{section}]\n" + "".join(f"{name} = {json.dumps(value)}\n" for name, value in own.items())
        for section, own in nested(keys).items()
    )
    run = f"{_torchrun(scenario)} -m torchtitan.train --job.config_file torchtitan.toml"
    run = _with_allocator(scenario, f"{run} --model.hf_assets_path YOUR_TOKENIZER")
    return f"# Run: {run}\n{comment(carried)}{''.join(tables)}"


def _scenario(scenario: Scenario, carried: dict[str, Any], kept: Keys) -> str:
    fields = {name: value for name, value in scenario.to_dict().items() if scenario.kind in field_specs()[name].kinds}
    if has_usual_host_ram(scenario):  # it then follows the GPUs, where a flag changes those
        fields["host_ram_gib"] = None
    return as_yaml({"version": FORMAT_VERSION} | fields)


_SERVED = ("model", "nodes", "unmodelled", *CIRCUMSTANCES)
FORMATS = {
    "trainer": ExportFormat(
        "train.py",
        "python",
        ("training",),
        _trainer,
        (*LAUNCH, *_AROUND_THE_STEP, "adapter_dtype", "eval_rows_kept", "images", "image_size"),
    ),
    "trl": ExportFormat(
        "trl.yaml",
        "yaml",
        ("training",),
        _trl,
        (*LAUNCH, *_AROUND_THE_STEP, *_OF_THE_ROWS, "loss", "objective", "teacher"),
    ),
    "deepspeed": ExportFormat(
        deepspeed.FILE_NAME,
        "json",
        ("training",),
        _deepspeed,
        _TRAINING_FIELDS - {"micro_batch", "grad_accum", *_PRECISION, *_SHARDING} | {"sharded_init"},
    ),
    "accelerate": ExportFormat(
        "accelerate.yaml",
        "yaml",
        ("training",),
        _accelerate,
        _TRAINING_FIELDS - {"autocast", *splits.LAYOUT_FIELDS, *_SHARDING},
    ),
    "megatron": ExportFormat("megatron.sh", "bash", ("training",), _megatron, (*LAUNCH, "saves", "unmodelled")),
    "torchtitan": ExportFormat(
        "torchtitan.toml",
        "toml",
        ("training",),
        _torchtitan,
        (*LAUNCH, "allocator", "saves", "unmodelled", "attention"),
    ),
    "vllm": ExportFormat("serve.sh", "bash", ("inference",), servers.write_vllm, _SERVED),
    "sglang": ExportFormat("sglang.sh", "bash", ("inference",), servers.write_sglang, (*_SERVED, "batch")),
    "llama.cpp": ExportFormat(
        "llama-server.sh",
        "bash",
        ("inference",),
        servers.write_llama_cpp,
        (*_SERVED, "gpus", "weight_dtype", "draft_model", "draft_tokens"),
    ),
    "scenario": ExportFormat("scenario.yaml", "yaml", ("training", "inference"), _scenario, ()),
}
