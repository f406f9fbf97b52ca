"""The validated inputs and their limits."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from calc.errors import NO_PPO, InputError, did_you_mean, quoted
from calc.hardware.gpus import gpu_id, parse_gpu
from calc.scenario import choices
from calc.scenario.declared import Declared
from calc.scenario.fields import (
    INFERENCE,
    TRAINING,
    Count,
    FieldReader,
    FieldSpec,
    ImageSize,
    Length,
    Names,
    Number,
    OptionalCount,
    OptionalDecimal,
    OptionalGib,
    OptionalLength,
    OptionalNumber,
    ShortNames,
    Switch,
    Targets,
    declare,
    is_empty,
    one_of,
    structured,
)

FORMAT_VERSION = 1
GPUS_PER_NODE = 8
MAX_GPUS = 16_384
MAX_BATCH = 65_536
MAX_LENGTH = 2**24
TRAFFIC_FIELDS = (
    *("input_tokens", "output_tokens", "requests_per_second", "prefix_hit_rate"),
    *("max_first_token_seconds", "min_tokens_per_second"),
)
MEASURED_FIELDS = (
    *("measured_token_seconds", "measured_first_token_seconds"),
    *("measured_batch", "measured_requests_per_second"),
)


def _model(value: object) -> Any:
    value = structured(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return {"parameters": value}
    if not isinstance(value, str | dict):
        raise InputError("give a preset, a Hub id, a path or a mapping of config fields")
    if isinstance(value, dict) and (odd := [key for key in value if not isinstance(key, str)]):
        raise InputError(f"{quoted(odd[0])} is not the name of a config field")
    return value


def _teacher(value: object) -> Any:
    return None if str(value).strip().lower() == "none" else _model(value)


def _not_ppo(value: object) -> object:
    if str(value).strip().lower() == "ppo":
        raise InputError(f"{NO_PPO} The nearest is grpo, which has neither.")
    return value


def _version(value: object) -> str:
    text = str(value).strip().lower().removeprefix("v")
    if not re.fullmatch(r"latest|b?\d{1,6}(\.\d{1,4}){0,2}([.+-]?[a-z]\w{0,20})?", text):
        raise InputError(f"{quoted(value)} is not a version such as 0.19.0")
    return text


def _draft(value: object) -> Any:
    return None if value is None or str(value).strip().lower() == "none" else _model(value)


def _shares(value: object) -> str | None:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip().lower()
    shares = re.split(r"\s*[,/]\s*", text.strip("[]"))
    if text == "none":
        return None
    if len(shares) > 16 or not all(re.fullmatch(r"\d{1,6}(\.\d{1,6})?", share) and float(share) for share in shares):
        raise InputError("give a share above 0 for each of up to 16 GPUs, such as 3,1")
    return ",".join(shares)


def _cards(value: object) -> tuple[str, ...]:
    value = structured(value)
    names = [str(name).strip() for name in (value if isinstance(value, list | tuple) else str(value).split(","))]
    if len(names) > 15:
        raise InputError("name at most 15 more cards")
    return tuple(gpu_id(name) for name in names if name.lower() not in ("", "none"))


class Scenario(Declared):
    """One training run or one deployment. Only `model` is required.

    Some defaults depend on the model or on other fields. A result's `scenario` holds them all, worked out.
    """

    kind: Annotated[choices.Kind, one_of(choices.Kind)] = declare("training", "Kind", "Train the model, or serve it.")
    model: Annotated[str | dict[str, Any], FieldReader(_model)] = declare(
        ...,
        "Model",
        "A preset, a Hub id or URL, a config.json or its folder, config fields with model_type, or typed dimensions.",
        depends="required",
    )
    gpu: Annotated[str | dict[str, Any], FieldReader(lambda value: parse_gpu(structured(value)))] = declare(
        "a100-sxm-80gb", "GPU", "A preset or its short name, or a preset with changes: {base: t4, memory_gib: 12}."
    )
    gpus: Count = declare(
        1, "GPUs", "The total: replicas x tensor x pipeline, and in training x context.", low=1, high=MAX_GPUS
    )
    nodes: Count = declare(
        1,
        "Nodes",
        "Machines that hold the GPUs.",
        depends="the fewest that share them evenly, at up to 8 each; one for each Mac or laptop",
        low=1,
        high=MAX_GPUS,
    )
    host_ram_gib: OptionalGib = declare(
        None,
        "Host RAM (GiB)",
        "For one node. A run that needs more does not fit.",
        depends="what machines with these GPUs usually have",
        low=0.001,
        high=1e6,
    )
    usd_per_gpu_hour: OptionalDecimal = declare(
        None, "Price ($ per GPU-hour)", "Replaces the GPU's dated price.", depends="the GPU's", low=0, high=1e4
    )
    weight_dtype: Annotated[choices.Dtype, one_of(choices.Dtype)] = declare(
        "fp32",
        "Weight dtype",
        "The dtype the model is loaded in.",
        depends="fp32 for a full fine-tune, else bf16 (fp16 on a card without it)",
    )
    quantization: Annotated[choices.Quantization, one_of(choices.Quantization)] = declare(
        "none",
        "Quantisation",
        "The weights' format. Training takes nf4, nf4-double or bnb-int8, under adapters.",
        depends="nf4-double for QLoRA; in inference, what the config says",
    )
    unmodelled: ShortNames = declare(
        (),
        "Not modelled",
        "Short names of what the run also does, and we leave out or don't know. "
        "Where they could change the verdict, we can't tell.",
    )

    micro_batch: Count = declare(
        1,
        "Microbatch size",
        "Sequences, images or clips on each GPU in one pass; pairs for dpo, reward and embedding.",
        TRAINING,
        low=1,
        high=MAX_BATCH,
    )
    grad_accum: Count = declare(
        1,
        "Gradient accumulation",
        "Microbatches in one optimizer step.",
        TRAINING,
        depends="1; in GRPO, the fewest that make whole groups",
        low=1,
        high=MAX_BATCH,
    )
    seq_len: Length = declare(
        2048,
        "Sequence length",
        "Tokens in each sequence, with its images' and completion's. An encoder-decoder gets this many on both sides. "
        "For Whisper it is the transcript, and for wav2vec2 the frames, 50 a second.",
        TRAINING,
        depends="the model's limit, at most 2048",
        low=1,
        high=MAX_LENGTH,
    )
    autocast: Annotated[choices.Autocast, one_of(choices.Autocast)] = declare(
        "bf16", "Autocast", "The mixed-precision dtype.", TRAINING, depends="bf16 (fp16 on a card without it)"
    )
    master_weights: Switch = declare(False, "Master weights", "An fp32 copy of 16-bit trainable weights.", TRAINING)
    optimizer: Annotated[choices.Optimizer, one_of(choices.Optimizer)] = declare(
        "adamw_torch_fused", "Optimizer", "The Trainer's optim names, and lamb and muon.", TRAINING
    )
    optimizer_state_dtype: Annotated[choices.AutoDtype, one_of(choices.AutoDtype)] = declare(
        "auto", "Optimizer state dtype", "auto is what that optimizer really does.", TRAINING
    )
    checkpointing: Switch = declare(
        True, "Gradient checkpointing", "Keep only each block's input, and recompute the rest in backward.", TRAINING
    )
    attention: Annotated[choices.Attention, one_of(choices.Attention)] = declare(
        "sdpa", "Attention", "eager keeps the length x length scores; sdpa and flash do not.", TRAINING
    )
    padding: Switch = declare(
        False, "Padding", "Rows are padded, so attention gets a mask: for sdpa, one of length x length.", TRAINING
    )
    expand_kv: Switch = declare(
        False,
        "Expand K and V",
        "Grouped K and V are repeated to every head before SDPA, as older stacks did.",
        TRAINING,
    )
    use_cache: Switch = declare(False, "Use cache", "The forward pass also builds a KV cache.", TRAINING)
    fused_kernels: Switch = declare(
        False,
        "Fused kernels",
        "Norms, rotary and the gated activation are single kernels, as in Liger, Unsloth or compiled blocks.",
        TRAINING,
    )
    loss: Annotated[choices.Loss, one_of(choices.Loss)] = declare(
        "standard",
        "Loss",
        "chunked (TRL) and fused (Liger, cut cross-entropy) never hold all the logits.",
        TRAINING,
        depends="standard; chunked for dpo and grpo",
    )
    keep_outputs: Switch = declare(
        False, "Keep outputs", "The loop holds the model's output during backward.", TRAINING
    )
    shared_groups: OptionalCount = declare(
        None, "Groups", "How many distinct blocks' weights are reused through the depth.", TRAINING, low=1, high=4096
    )
    method: Annotated[choices.Method, one_of(choices.Method)] = declare(
        "full", "Method", "Train every weight, adapters, or adapters on a quantised base.", TRAINING
    )
    lora_rank: Count = declare(16, "LoRA rank", "peft's r.", TRAINING, low=1, high=4096)
    lora_targets: Targets = declare(
        "all-linear", "LoRA targets", "all-linear, default (peft's), or names such as q_proj,v_proj.", TRAINING
    )
    lora_dropout: Number = declare(
        0.0, "LoRA dropout", "Above 0, it keeps more activations.", TRAINING, low=0, high=0.99
    )
    lora_modules_to_save: Names = declare(
        (), "Modules to save", "Modules trained whole beside the adapters, such as embed_tokens,lm_head.", TRAINING
    )
    adapter_dtype: Annotated[choices.Dtype, one_of(choices.Dtype)] = declare(
        "fp32", "Adapter dtype", "peft raises adapters to fp32; TRL lowers them on a quantised base.", TRAINING
    )
    kbit_upcast: Switch = declare(
        False,
        "k-bit upcast",
        "Whether prepare_model_for_kbit_training ran, which makes all unquantised weights fp32.",
        TRAINING,
        depends="true for QLoRA on one GPU",
    )
    quantize_experts: Switch = declare(False, "Quantise experts", "QLoRA quantises stacked experts too.", TRAINING)
    objective: Annotated[choices.Objective, one_of(choices.Objective), FieldReader(_not_ppo)] = declare(
        "sft",
        "Objective",
        "sft also stands for pre-training. dpo and reward run pairs, grpo generates, and distill runs a teacher.",
        TRAINING,
    )
    task: Annotated[choices.Task, one_of(choices.Task)] = declare(
        "auto",
        "Task",
        "The head that is trained. A reranker's is classification.",
        TRAINING,
        depends="auto: the checkpoint's own head",
    )
    reference_model: Switch = declare(
        False,
        "Reference model",
        "A frozen copy scores each sequence, as in GRPO with beta above 0. Adapters are switched off instead.",
        TRAINING,
        depends="true for dpo",
    )
    teacher: Annotated[str | dict[str, Any] | None, FieldReader(_teacher)] = declare(
        None, "Teacher", "The model that distill learns from, named as the model is.", TRAINING
    )
    generations: Count = declare(
        8,
        "Generations",
        "GRPO's completions for each prompt. The batch counts completions.",
        TRAINING,
        low=1,
        high=4096,
    )
    completion_len: Length = declare(
        512,
        "Completion length",
        "The generated part of the sequence length.",
        TRAINING,
        depends="512, or half of a sequence no longer than that",
        low=1,
        high=MAX_LENGTH,
    )
    rollout: Annotated[choices.Rollout, one_of(choices.Rollout)] = declare(
        "transformers",
        "Rollout",
        "What generates: the model itself, or vLLM on the same GPUs, there but asleep in training, or on its own.",
        TRAINING,
    )
    rollout_context: OptionalLength = declare(
        None,
        "vLLM's context",
        "The longest sequence that vLLM must have room for, on the training GPUs. Unless it is told, TRL gives vLLM "
        "the model's whole context.",
        TRAINING,
        depends="seq_len",
        low=1,
        high=MAX_LENGTH,
    )
    images: Count = declare(0, "Images", "In each sequence of a vision-language model.", TRAINING, low=0, high=4096)
    image_size: ImageSize = declare(
        None, "Image size", "In pixels, such as 448 or 1280x960.", TRAINING, depends="the model's"
    )
    train_tower: Switch = declare(
        False, "Train the tower", "A vision-language model's tower is trained, or gets adapters, too.", TRAINING
    )
    allocator: Annotated[choices.Allocator, one_of(choices.Allocator)] = declare(
        "default", "Allocator", "expandable is expandable_segments:True, which strands little memory.", TRAINING
    )
    eval_batch: OptionalCount = declare(
        None,
        "Evaluation batch",
        "Sequences on each GPU in one pass of evaluation. The Trainer takes 8 unless told.",
        TRAINING,
        depends="none; 8 with eval_rows_kept",
        low=1,
        high=MAX_BATCH,
    )
    eval_rows_kept: Count = declare(
        0,
        "Evaluation rows kept",
        "Rows whose logits evaluation gathers on the GPU for compute_metrics.",
        TRAINING,
        low=0,
        high=10**9,
    )
    saves: Annotated[choices.Saves, one_of(choices.Saves)] = declare(
        "none", "Saves", "What a save gathers in one place: the weights, or all with the optimizer's states.", TRAINING
    )
    framework: Annotated[choices.Framework, one_of(choices.Framework)] = declare(
        "transformers", "Framework", "Whose model code, kernels and parallelism the run uses.", TRAINING
    )
    tensor_parallel: Count = declare(1, "Tensor parallel", "GPUs that split each layer.", low=1, high=1024)
    pipeline_parallel: Count = declare(1, "Pipeline parallel", "GPUs that split the layers.", low=1, high=1024)
    context_parallel: Count = declare(
        1, "Context parallel", "GPUs that split each sequence.", TRAINING, low=1, high=1024
    )
    expert_parallel: Count = declare(
        1,
        "Expert parallel",
        "GPUs that share the experts. In serving, past tensor_parallel, that joins replicas.",
        low=1,
        high=1024,
    )
    sequence_parallel: Switch = declare(
        False,
        "Sequence parallel",
        "Tensor parallelism also splits the norms and residuals, along the sequence.",
        TRAINING,
        depends="true in megatron and torchtitan",
    )
    context_parallel_kind: Annotated[choices.ContextKind, one_of(choices.ContextKind)] = declare(
        "all_gather",
        "Context exchange",
        "K and V are gathered whole, or passed round a ring; or all_to_all trades the sequence for heads (Ulysses).",
        TRAINING,
        depends="all_gather; ring in megatron; all_to_all under transformers with ZeRO",
    )
    virtual_stages: Count = declare(
        1, "Virtual stages", "Stages on each GPU. Above 1, the pipeline is interleaved.", TRAINING, low=1, high=64
    )
    expert_imbalance: Number = declare(
        1.0, "Expert imbalance", "The busiest GPU's routed tokens, as a multiple of the mean.", TRAINING, low=1, high=64
    )
    recompute: Annotated[choices.Recompute, one_of(choices.Recompute)] = declare(
        "blocks",
        "Recompute",
        "selective is attention's core in megatron, and all but attention and every second product in torchtitan.",
        TRAINING,
    )
    fp8: Switch = declare(False, "fp8", "The blocks' products run in fp8.", TRAINING)
    sharding: Annotated[choices.Sharding, one_of(choices.Sharding)] = declare(
        "none",
        "Sharding",
        "How the data-parallel GPUs share the work. In megatron, zero1 is the distributed optimizer.",
        TRAINING,
        depends="none on one GPU, else ddp, or what the framework and the split need",
    )
    offload: Annotated[choices.Offload, one_of(choices.Offload)] = declare(
        "none", "Offload", "What lives in host RAM: the optimizer, or the parameters too.", TRAINING
    )
    offload_checkpoints: Switch = declare(
        False, "Offload checkpoints", "Keep the checkpointed block inputs in host RAM.", TRAINING
    )
    reshard_after_forward: Switch = declare(
        True, "Reshard after forward", "FSDP frees each block's gathered weights until backward.", TRAINING
    )
    hybrid_shard: Switch = declare(
        False, "Hybrid sharding", "FSDP shards inside each node and replicates across nodes.", TRAINING
    )
    shard_embeddings: Switch = declare(
        False,
        "Shard embeddings apart",
        "FSDP2 makes units of the embedding and an untied head, as accelerate 1.16 does. Otherwise both stay gathered.",
        TRAINING,
    )
    backward_prefetch: Switch = declare(
        True, "Backward prefetch", "FSDP1 gathers the next block while this one runs backward.", TRAINING
    )
    legacy_fsdp1: Switch = declare(
        False,
        "Legacy FSDP1",
        "As on torch 2.4 with reentrant checkpointing: frozen blocks keep their input and its gradient to the end.",
        TRAINING,
    )
    sync_each_batch: Switch = declare(
        False, "Sync each microbatch", "FSDP reduces after every microbatch, so gradients stay sharded.", TRAINING
    )
    reduce_dtype: Annotated[choices.AutoDtype, one_of(choices.AutoDtype)] = declare(
        "auto", "Reduction dtype", "What FSDP or ZeRO reduces gradients in. auto is the compute dtype.", TRAINING
    )
    gradient_as_bucket_view: Switch = declare(
        False, "Gradients as bucket views", "DDP keeps gradients in its buckets, not beside them.", TRAINING
    )
    reduce_bucket_size: Count = declare(
        500_000_000, "Reduce bucket (elements)", "ZeRO's gradient bucket.", TRAINING, low=0, high=10**13
    )
    overlap_comm: Switch = declare(
        False,
        "Overlap communication",
        "ZeRO reduces during backward; stages 1 and 2 then hold a second bucket.",
        TRAINING,
        depends="true for zero3",
    )
    prefetch_bucket_size: Count = declare(
        50_000_000, "Prefetch bucket (elements)", "Weights that ZeRO-3 gathers ahead.", TRAINING, low=0, high=10**13
    )
    max_live_parameters: Count = declare(
        10**9, "Live parameters", "ZeRO-3 stops prefetching once this many are gathered.", TRAINING, low=0, high=10**13
    )
    max_reuse_distance: Count = declare(
        10**9,
        "Reuse distance (elements)",
        "ZeRO-3 keeps gathered weights that it needs again within this many elements.",
        TRAINING,
        low=0,
        high=10**13,
    )
    sub_group_size: Count = declare(
        10**9, "Sub-group (elements)", "How much of its shard ZeRO-3 updates at once.", TRAINING, low=0, high=10**13
    )
    sharded_init: Switch = declare(
        True,
        "Sharded loading",
        "zero.Init, or FSDP's cpu_ram_efficient_loading. Without it every process loads the whole model.",
        TRAINING,
    )
    host_safety_factor: Number = declare(
        1.2, "Host RAM safety factor", "To fit, the node needs this multiple of host_bytes.", TRAINING, low=1, high=10
    )
    network_gbs: Number = declare(
        25.0,
        "Network (GB/s per GPU)",
        "Between nodes, each way. 25 is a 200 Gb/s adapter for each GPU.",
        TRAINING,
        low=0.001,
        high=1e5,
    )
    tokens: OptionalCount = declare(
        None, "Tokens in the run", "The whole run, for its duration and cost.", TRAINING, low=1, high=10**16
    )
    goodput: Number = declare(
        1.0, "Goodput", "The share of the run's time that is left after restarts and saves.", TRAINING, low=0.01, high=1
    )
    measured_step_seconds: OptionalDecimal = declare(
        None, "Measured step time (s)", "Replaces our step time.", TRAINING, low=1e-6, high=1e7
    )
    mfu: OptionalNumber = declare(
        None, "Known MFU", "Model FLOPs utilisation, as a fraction. Replaces our step time.", TRAINING, low=1e-4, high=1
    )

    engine: Annotated[choices.Engine, one_of(choices.Engine)] = declare(
        "vllm", "Engine", "What serves the model. On a Mac the default is llama.cpp.", INFERENCE
    )
    engine_version: Annotated[str, FieldReader(_version)] = declare(
        "latest", "Engine version", "vLLM sizes its cache by version.", INFERENCE, depends="the newest we know"
    )
    batch: Count = declare(
        1,
        "Concurrent sequences",
        "Sequences at once on one replica. With traffic and no request rate, its clients.",
        INFERENCE,
        low=1,
        high=MAX_BATCH,
    )
    context: Length = declare(
        8192,
        "Context length",
        "Tokens in each sequence, prompt and output together.",
        INFERENCE,
        depends="the model's limit, at most 8192; with traffic, one that real requests fit in",
        low=1,
        high=MAX_LENGTH,
    )
    allow_long_context: Switch = declare(
        False, "Allow a longer context", "vLLM or SGLang is told to pass the model's limit, as with YaRN.", INFERENCE
    )
    kv_dtype: Annotated[choices.KvDtype, one_of(choices.KvDtype)] = declare(
        "auto", "KV cache dtype", "q8_0 and q4_0 are llama.cpp's.", INFERENCE
    )
    gpu_memory_utilization: Number = declare(
        0.9,
        "GPU memory utilisation",
        "The share of the card that vLLM takes, or SGLang's mem_fraction_static.",
        depends="the engine's; 0.3 beside training",
        low=0.01,
        high=1,
    )
    max_batched_tokens: Length = declare(
        8192,
        "Batched tokens",
        "The tokens in one step: vLLM's max_num_batched_tokens, or SGLang's chunked_prefill_size.",
        INFERENCE,
        depends="the engine's",
        low=1,
        high=MAX_LENGTH,
    )
    max_sequences: OptionalCount = declare(
        None,
        "Most sequences",
        "max_num_seqs, or max_running_requests: a cap on the scheduler, which reserves no cache.",
        INFERENCE,
        depends="the engine's",
        low=1,
        high=MAX_BATCH,
    )
    max_memory: Annotated[dict[Any, Any] | None, FieldReader(lambda value: _limits(value))] = declare(
        None, "Memory limits", "As in accelerate, for a device map: {0: 20GiB, cpu: 64GiB}.", INFERENCE
    )
    max_loras: Count = declare(
        0, "LoRA slots", "Adapters that the server keeps room for on the GPU.", INFERENCE, low=0, high=1024
    )
    max_lora_rank: Count = declare(16, "LoRA slot rank", "Each slot has this rank.", INFERENCE, low=1, high=4096)
    draft_model: Annotated[str | dict[str, Any] | None, FieldReader(_draft)] = declare(
        None, "Draft model", "For speculative decoding: a model, or mtp or eagle for a head of one layer.", INFERENCE
    )
    draft_tokens: Count = declare(3, "Draft tokens", "Tokens drafted in each step.", INFERENCE, low=1, high=256)
    cpu_expert_layers: Count = declare(
        0,
        "Layers with experts in RAM",
        "llama.cpp's --n-cpu-moe: the experts of this many first layers stay in RAM.",
        INFERENCE,
        low=0,
        high=4096,
    )
    projector: Switch = declare(
        False, "Load the projector", "llama.cpp's --mmproj: the vision or audio tower is on the GPU too.", INFERENCE
    )
    other_gpus: Annotated[tuple[str, ...], FieldReader(_cards)] = declare(
        (), "Other GPUs", "Cards after the first in llama.cpp's split, where they differ: rtx-3060-12gb,t4.", INFERENCE
    )
    tensor_split: Annotated[str | None, FieldReader(_shares)] = declare(
        None,
        "Layer shares",
        "llama.cpp's --tensor-split: each card's share of the layers, such as 3,1.",
        INFERENCE,
        depends="by the cards' memory",
    )

    input_tokens: OptionalCount = declare(
        None,
        "Tokens in",
        "A request's mean prompt. With output_tokens, the result has traffic.",
        INFERENCE,
        low=1,
        high=MAX_LENGTH // 2,
    )
    output_tokens: OptionalCount = declare(
        None,
        "Tokens out",
        "A request's mean answer. 0 is an embedding or reranking service.",
        INFERENCE,
        low=0,
        high=MAX_LENGTH // 2,
    )
    requests_per_second: OptionalDecimal = declare(
        None,
        "Requests a second",
        "Arrivals, over all replicas. Without it, batch clients keep each replica busy.",
        INFERENCE,
        low=1e-6,
        high=1e7,
    )
    max_first_token_seconds: OptionalDecimal = declare(
        None, "First token within (s)", "A target for the 95th percentile.", INFERENCE, low=1e-4, high=1e6
    )
    min_tokens_per_second: OptionalDecimal = declare(
        None, "Least tokens a second", "A target for each user's rate.", INFERENCE, low=1e-6, high=1e6
    )
    prefix_hit_rate: Number = declare(
        0.0, "Prefix hit rate", "The share of prompt tokens that the cache already holds.", INFERENCE, low=0, high=1
    )
    measured_token_seconds: OptionalDecimal = declare(
        None,
        "Measured time for a token (s)",
        "The mean on this GPU and split, with these lengths. Our steps are scaled to it.",
        INFERENCE,
        low=1e-5,
        high=1e3,
    )
    measured_first_token_seconds: OptionalDecimal = declare(
        None, "Measured first token (s)", "The mean in that run. It scales our prompts.", INFERENCE, low=1e-4, high=1e5
    )
    measured_batch: OptionalCount = declare(
        None,
        "Measured with clients",
        "That run's clients on one replica.",
        INFERENCE,
        depends="this scenario's load",
        low=1,
        high=MAX_BATCH,
    )
    measured_requests_per_second: OptionalDecimal = declare(
        None,
        "Measured at requests a second",
        "Or that run's arrivals at one replica.",
        INFERENCE,
        depends="this scenario's load",
        low=1e-12,
        high=1e7,
    )

    def __init__(self, /, **fields: Any) -> None:
        given, specs = _given(fields), self._specs
        values, problems = {}, {}
        for name in given.keys() & specs.keys():
            try:
                values[name] = specs[name].read(given[name])
            except InputError as error:
                problems[name] = str(error)
        if "model" not in given:
            problems["model"] = "Name a model: a preset such as gpt2-large, a Hub id, or a config.json."
        if len(values) < len(given) or problems:
            unknown = (name for name in given if name not in specs)
            sentences = [problems[name] for name in specs if name in problems]
            sentences += (f"{quoted(name)} is not a scenario field.{did_you_mean(name, specs)}" for name in unknown)
            raise InputError(" ".join(sentences))
        self._fill(values, set(values))

    def to_dict(self) -> dict[str, Any]:
        """The fields that were set, in the order of their declaration."""
        values = ((name, getattr(self, name)) for name in field_specs() if name in self.model_fields_set)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values}


def _limits(value: object) -> Any:
    value = structured(value)
    if value in ("none", {}):
        return None
    if not isinstance(value, dict):
        raise InputError("give a mapping such as {0: 20GiB, cpu: 64GiB}")
    return {str(device).strip().lower(): limit for device, limit in value.items()}


def field_specs() -> dict[str, FieldSpec]:
    return Scenario._specs


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Names in their plain spelling, without the fields that were left empty. An unknown name stays, to be refused."""
    given: dict[str, Any] = {}
    for typed, value in fields.items():
        name = typed.strip().lower().replace("-", "_")
        if is_empty(value) and name in ("version", *field_specs()):
            continue
        if name in given:
            raise InputError(f"{name} is given twice.")
        given[name] = value
    if str(version := given.pop("version", FORMAT_VERSION)).strip() != str(FORMAT_VERSION):
        raise InputError(
            f"This scenario has format version {quoted(version)}, and this release reads {FORMAT_VERSION}. "
            "Upgrade vramplan."
        )
    return given


def as_scenario(scenario: Scenario | Mapping[str, Any]) -> Scenario:
    if isinstance(scenario, Scenario):
        return scenario
    if not isinstance(scenario, Mapping):
        raise InputError(f"A scenario is a mapping such as {{'model': 'gpt2-large'}}, not {quoted(scenario)}.")
    return Scenario(**{str(name): value for name, value in scenario.items()})


def is_set(scenario: Scenario, name: str) -> bool:
    return name in scenario.model_fields_set


def fewest_nodes(gpus: int) -> int:
    """Nodes are equal, so 20 GPUs are four nodes of five."""
    return gpus // max(size for size in range(1, GPUS_PER_NODE + 1) if gpus % size == 0)
