"""verl's reinforcement learning, as far as TRL's GRPO has the same fields. Defaults are from verl/trainer/config."""

from calc.configs.config import Config, word
from calc.configs.merging import Merge
from calc.configs.tools import common, launcher, objectives
from calc.configs.tools.tool import Row, Tool, key, read_only, table
from calc.job.rollouts import ROLLOUTS
from calc.scenario import MAX_BATCH
from calc.units import parse_count, parse_switch

_ROOT = "actor_rollout_ref"
_MODEL, _ACTOR, _ROLLOUT = (f"{_ROOT}.{part}" for part in ("model", "actor", "rollout"))
_DEFAULTS = {
    **{"objective": "grpo", "generations": 1, "prompt_len": 512, "completion_len": 512, "step_prompts": 256},
    **{"rollout": "vllm_sleeping", "gpu_memory_utilization": 0.5, "reference_model": False, "loss": "standard"},
    **{"load_dtype": "fp32", "precision": "bf16", "checkpointing": True, "attention": "flash", "method": "full"},
    **{"optimizer": "adamw_torch", "lora_targets": "all-linear", "sharding_of_several": "fsdp1", "train_tower": True},
}


def _read_objective(config: Config) -> None:
    root = config.entries[_ROOT,]
    config.mark_unmodelled(root, "verl")
    estimator = config.first("algorithm.adv_estimator")
    if estimator is None or word(estimator.value) == "gae":  # the default, and the only one with a critic
        config.mark_unmodelled(estimator or root, "ppo")
    for entry in config.all(f"{_ACTOR}.use_kl_loss", "algorithm.use_kl_in_reward"):
        if entry.read(parse_switch):
            config.state(entry, "reference_model", True)


def _read_adapters(config: Config) -> None:
    if rank := config.first_on(f"{_MODEL}.lora_rank"):
        config.state(rank, "method", "lora")
        common.read_lora(config, (f"{_MODEL}.lora_rank",), (f"{_MODEL}.target_modules",))


def _read_sharding(config: Config) -> None:
    entry = config.first(f"{_ACTOR}.strategy")
    if entry and word(entry.value) in ("fsdp", "fsdp2"):
        config.assume("sharding_of_several", "fsdp2" if word(entry.value) == "fsdp2" else "fsdp1", "verl's strategy")
    elif entry:
        config.mark_unmodelled(entry, "other_framework")
    for entry in config.all(f"{_ACTOR}.fsdp_config.param_offload", f"{_ACTOR}.fsdp_config.optimizer_offload"):
        if entry.read(parse_switch):
            config.mark_unmodelled(entry, "other_offload")
    split = config.first(f"{_ROLLOUT}.tensor_model_parallel_size")
    if split is None or split.read(parse_count) > 1:
        config.mark_unmodelled(split or config.entries[_ROOT,], "rollout_parallel")
    if split:
        config.state(split, "rollout_gpus", split.read(parse_count))


def _apply_rules(merge: Merge) -> None:
    merge.get("attention")
    if one_pass := merge.values.get("micro_batch", 0) * merge.values.get("gpus", 1):
        completions = merge.get("step_prompts") * merge.get("generations")
        steps = min(max(completions // one_pass, 1), MAX_BATCH)
        merge.assume("grad_accum", steps, f"a step of verl's trains on {completions:,} completions")


VERL = Tool(
    "verl",
    "verl",
    lambda config: config.has(_ROOT),
    table(
        common.model_row(f"{_MODEL}.path"),
        Row(("objective",), _read_objective),
        key("micro_batch", f"{_ACTOR}.ppo_micro_batch_size_per_gpu"),
        read_only("step_prompts", f"{_ACTOR}.ppo_mini_batch_size", read=parse_count),
        key("generations", f"{_ROLLOUT}.n"),
        read_only("prompt_len", "data.max_prompt_length", read=objectives.length),
        key("completion_len", "data.max_response_length"),
        key(
            "rollout",
            f"{_ROLLOUT}.free_cache_engine",
            read=common.switched("vllm_sleeping", "vllm_colocated"),
            write=lambda run: ROLLOUTS[run.rollout].sleeps,
        ),
        key("gpu_memory_utilization", f"{_ROLLOUT}.gpu_memory_utilization"),
        key("checkpointing", f"{_MODEL}.enable_gradient_checkpointing"),
        read_only("loss", f"{_MODEL}.use_fused_kernels", read=common.switched("chunked", "standard")),
        read_only("load_dtype", f"{_ACTOR}.fsdp_config.model_dtype", read=common.dtype),
        Row(common.LORA_FIELDS, _read_adapters),
        Row(("sharding",), _read_sharding),
        read_only("gpus_per_node", "trainer.n_gpus_per_node", read=launcher.processes),
        read_only("nodes", "trainer.nnodes", read=launcher.machines),
    ),
    _DEFAULTS,
    _apply_rules,
)
