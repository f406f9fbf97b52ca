"""Which formats hold a run's framework and its split, and what those need besides the config."""

from collections.abc import Iterator

from calc.configs.comparing import compute_dtype
from calc.configs.tools import splits, torchtitan
from calc.scenario import Scenario

# An export that would read back otherwise in one of these is refused.
SPLIT_FIELDS = ("framework", *splits.DEGREES, "context_parallel_kind", "sequence_parallel", "virtual_stages")
_FRAMEWORK_FORMATS = ("megatron", "torchtitan")


def other_split(format_name: str, run: Scenario) -> str | None:
    """Why this format would run the job under another framework, or less split."""
    if run.framework in _FRAMEWORK_FORMATS and format_name != run.framework:
        return f"The {format_name} format does not run framework {run.framework}. Export {run.framework}."
    if format_name in _FRAMEWORK_FORMATS:
        if run.framework != format_name:
            return f"That format is for framework {format_name}, whose memory differs. Set framework to it first."
        return _not_for_torchtitan(run) if format_name == "torchtitan" else _not_for_megatron(run)
    if run.expert_parallel > 1:
        return (
            f"The {format_name} format has no key for expert_parallel, which transformers takes as it loads the model: "
            f"DistributedConfig(ep_size={run.expert_parallel}). Export scenario, or change the framework."
        )
    named = [name for name in splits.DEGREES if getattr(run, name) > 1]
    if named and format_name != "accelerate":
        return f"The {format_name} format has no key for {' or '.join(named)}. Export accelerate, and launch with that."
    return _not_for_accelerate(run)


def _not_for_megatron(run: Scenario) -> str | None:
    """megatron/training/arguments.py."""
    if run.fused_kernels:
        return (
            "fused_kernels is Transformer Engine's cross-entropy, which Megatron 0.18.2 and 0.19 refuse. Turn it off, "
            "or export without it and add --cross-entropy-loss-fusion --cross-entropy-fusion-impl te yourself, which "
            "takes Megatron 0.21 and Transformer Engine 2.19."
        )
    return None


def _not_for_torchtitan(run: Scenario) -> str | None:
    if "fp16" in (run.weight_dtype, compute_dtype(run)):
        return "torchtitan does not train in fp16. Use bf16 or fp32."
    family, _ = torchtitan.flavor_of(run) or (None, None)
    degree = torchtitan.MISSING_SPLITS.get(family)
    if degree and getattr(run, degree) > 1:
        return (
            f"torchtitan {torchtitan.RELEASE}, whose TOML we write, has no {degree} for {family}. Set it to 1, "
            "or export scenario and write a Python config for a later release."
        )
    pieces = run.tensor_parallel * 2 * run.context_parallel
    if run.seq_len % pieces:
        return f"torchtitan needs seq_len to be a multiple of {pieces}: twice tensor_parallel x context_parallel."
    return None


def _not_for_accelerate(run: Scenario) -> str | None:
    if run.context_parallel == 1 or run.context_parallel_kind == "all_to_all":
        return None
    if run.attention != "sdpa":
        return "accelerate's context_parallel works with SDPA alone. Set attention to sdpa."
    shards, replicas = splits.shards_and_replicas(run)
    if shards == 1 < replicas:
        return "accelerate refuses context_parallel with replicas of one shard each. Turn hybrid_shard off."
    return None


def split_notes(run: Scenario) -> Iterator[str]:
    if run.framework == "megatron":
        yield "It trains on mock data for 10 steps. Put in your own data, tokenizer and schedule."
    elif run.framework == "torchtitan":
        yield f"The keys are for torchtitan {torchtitan.RELEASE}. From 0.3 on, as in 0.4.0, its configs are Python."
    elif run.tensor_parallel > 1:
        yield f"Your code has to load the model split, with DistributedConfig(tp_size={run.tensor_parallel})."
