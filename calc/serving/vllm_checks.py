"""The splits and settings with which vLLM won't start. Read from its sources, 0.11 to 0.36."""

from collections.abc import Iterator

from calc.models.inventory import Inventory
from calc.results.notes import Note, refusal
from calc.serving import pools, vllm
from calc.serving.deployment import Deployment, Memory
from calc.serving.formats import BITSANDBYTES
from calc.serving.weights import config_count, token_work_of

_WITHOUT_BITSANDBYTES = (0, 28)  # the first release that does not have it built in
_YARN_AS_STATED = (0, 30)  # before, the limit was the original length times the factor
_COUNTS_BLOCKS = (0, 20)  # before, it captured smaller graphs instead
# The generations that are too old for a format's kernels (get_min_capability in each quantisation's module).
_TOO_OLD = {"mxfp4": ("volta", "turing"), **dict.fromkeys(("fp8", "nvfp4"), ("volta",))}
_ALREADY_STRETCHED = ("su", "longrope", "llama3", "yarn", "deepseek_yarn", "deepseek_llama_scaling", "proportional")


def length_limit(inventory: Inventory, version: str) -> int | None:
    """config/model.py, _get_and_verify_max_len."""
    limit = inventory.max_length
    if not limit or "gemma3" in str(inventory.config.get("model_type")):
        return limit
    for table in pools.rope_tables(inventory):
        if table.get("rope_type") == "yarn" and vllm.number_of(version) < _YARN_AS_STATED:
            return pools.stretched(config_count(table, "original_max_position_embeddings") or limit, table)
        if table.get("rope_type") not in _ALREADY_STRETCHED and table.get("factor"):
            return pools.stretched(limit, table)
    return max(limit, config_count(inventory.config, "model_max_length"))


def split_error(deployment: Deployment) -> str | None:
    """Why vLLM would not start with this split."""
    ranks, inventory = deployment.ranks, deployment.model.inventory
    if ranks == 1:
        return None
    token_work = token_work_of(inventory)
    if token_work.heads % ranks:
        return f"{token_work.heads} attention heads don't divide among {ranks} GPUs"
    for layer in set(deployment.layout.layers):
        if layer.heads % ranks and ranks % layer.heads and not layer.latent_width:
            return f"{layer.heads} KV heads neither divide among {ranks} GPUs nor replicate evenly over them"
    inner = token_work.expert_width or config_count(inventory.config, "intermediate_size")
    if token_work.experts:
        ranks = deployment.loading.expert_slices
    if inner % ranks:
        return f"the feed-forward width of {inner:,} doesn't divide among {ranks} GPUs"
    format = deployment.loading.format
    if format.name in BITSANDBYTES and "quantization_config" in deployment.model.config:
        return "a checkpoint that bitsandbytes has quantised can't be split"
    scheme = format.experts if token_work.experts else format.linear
    if scheme and scheme.group and inner // ranks % scheme.group:
        return f"each GPU's {inner // ranks:,} feed-forward columns would cut a quantisation group of {scheme.group}"
    return None


def refusals(deployment: Deployment, memory: Memory) -> Iterator[Note]:
    scenario, gpu = deployment.scenario, deployment.gpu
    yield from _format_refusals(deployment)
    yield from pools.cache_refusals(deployment, "vLLM")
    limit = length_limit(deployment.model.inventory, scenario.engine_version)
    yield from pools.context_refusals(deployment, "vLLM", limit)
    yield from _scheduler_refusals(deployment)
    if not vllm.has_its_budget(deployment):
        yield refusal(
            "utilization_too_high",
            "vLLM {version} won't start at a utilisation of {utilization:g}: its own context takes {context:bytes} of "
            "the card. Lower it.",
            version=scenario.engine_version,
            utilization=scenario.gpu_memory_utilization,
            context=gpu.traits.context_bytes,
        ).mended_by(gpu_memory_utilization=vllm.version_of(scenario.engine_version).utilization)
        return
    yield from pools.room_refusals(deployment, memory, "vLLM")
    cap, blocks = scenario.max_sequences, memory.state_blocks
    if cap and blocks and cap > blocks and counts_blocks(scenario.engine_version, scenario.unmodelled):
        wording = (
            "Each running sequence of this model takes one of the cache's {blocks:,} blocks, so vLLM refuses a "
            "max_num_seqs of {cap:,}. Set max_sequences (--max-num-seqs) to {fitting:,} or fewer."
        )
        fitting = vllm.within_blocks(blocks)
        note = refusal("too_few_blocks", wording, cap=cap, blocks=blocks, fitting=fitting)
        yield note.mended_by(max_sequences=fitting) if fitting >= deployment.sequences else note


def counts_blocks(version: str, unmodelled: tuple[str, ...]) -> bool:
    """It checks a recurrent model's blocks as it captures its graphs (config/compilation.py)."""
    return vllm.number_of(version) >= _COUNTS_BLOCKS and "enforce_eager" not in unmodelled


def _format_refusals(deployment: Deployment) -> Iterator[Note]:
    scenario, gpu, format = deployment.scenario, deployment.gpu, deployment.loading.format.name
    if format in BITSANDBYTES and vllm.number_of(scenario.engine_version) >= _WITHOUT_BITSANDBYTES:
        wording = "vLLM {version} has no built-in bitsandbytes. Use awq, gptq or fp8, or an older release."
        yield refusal("no_bitsandbytes", wording, version=scenario.engine_version).mended_by(quantization="awq")
    if gpu.generation in _TOO_OLD.get(format, ()):
        wording = "vLLM has no {format} kernels for the {gpu.name}. Use a newer GPU, or llama.cpp."
        yield refusal("no_kernels", wording, format=format, gpu=gpu)
    usual = vllm.default_dtype(deployment.model, gpu)
    if scenario.weight_dtype == "fp16" and vllm.refuses_fp16(deployment.model):
        wording = "vLLM refuses this model in fp16, where it overflows. Use bf16, or fp32 at twice the size."
        yield refusal("no_fp16", wording).mended_by(weight_dtype=usual)
    if scenario.weight_dtype == "bf16" and not gpu.traits.ampere_features:
        wording = "vLLM refuses bf16 on the {gpu.name}, which has no such arithmetic. Set weight_dtype to {dtype}."
        yield refusal("no_bf16", wording, gpu=gpu, dtype=usual).mended_by(weight_dtype=usual)


def _scheduler_refusals(deployment: Deployment) -> Iterator[Note]:
    """config/scheduler.py, verify_max_model_len."""
    tokens, cap = deployment.scenario.max_batched_tokens, deployment.scenario.max_sequences
    if cap and cap > tokens:
        wording = (
            "vLLM refuses more sequences at once ({cap:,}) than tokens in a step ({tokens:,}). "
            "Raise max_batched_tokens, or lower max_sequences."
        )
        yield refusal("sequences_over_tokens", wording, cap=cap, tokens=tokens).mended_by(max_batched_tokens=cap)
    if deployment.is_encoder and (context := deployment.context) > tokens:
        wording = (
            "An encoder reads a request in one step, so vLLM refuses a context of {context:,} with {tokens:,} tokens "
            "in a step. Raise max_batched_tokens, or lower context."
        )
        note = refusal("context_over_tokens", wording, context=context, tokens=tokens)
        yield note.mended_by(max_batched_tokens=context)
