"""What the recorder asks a release. Each sample is far from a limit, so that its result keeps its shape."""

SCENARIOS = {
    "defaults": {"model": "gpt2-large"},
    "qlora": {
        "model": "llama-3.1-8b",
        "gpu": {"base": "rtx-4090", "memory_gib": 23.5},
        "method": "qlora",
        "lora_rank": 32,
        "lora_targets": ["q_proj", "v_proj"],
        "lora_modules_to_save": ["lm_head"],
        "lora_dropout": 0.05,
        "optimizer": "paged_adamw_8bit",
        "seq_len": 4096,
        "tokens": 2_000_000_000,
        "measured_step_seconds": 1.125,
        "usd_per_gpu_hour": 2.125,
    },
    "fsdp1": {"model": "llama-3.1-8b", "gpus": 16, "sharding": "fsdp1", "hybrid_shard": True, "mfu": 0.4},
    "zero3": {
        "model": "t5-3b",
        "gpus": 8,
        "nodes": 2,
        "sharding": "zero3",
        "offload": "all",
        "host_ram_gib": 476.837,
        "reduce_bucket_size": 200_000_000,
        "micro_batch": 2,
        "grad_accum": 4,
        "tokens": 10**9,
    },
    "typed": {"model": {"layers": 2, "heads": 2, "width": 128, "vocabulary": 1000}, "checkpointing": False},
    "vllm": {
        "kind": "inference",
        "model": "llama-3.1-70b",
        "gpu": "h100-sxm",
        "gpus": 8,
        "tensor_parallel": 4,
        "quantization": "fp8",
        "kv_dtype": "fp8",
        "engine_version": "0.10",
        "batch": 16,
    },
    "llama-cpp": {
        "kind": "inference",
        "model": "llama-3-70b",
        "gpu": "rtx-4090",
        "engine": "llama.cpp",
        "quantization": "q4_k_m",
    },
    "device-map": {
        "kind": "inference",
        "model": "qwen3-32b",
        "engine": "transformers",
        "max_memory": {"0": "20GiB", "cpu": "64GiB"},
    },
    "whole-run": {
        "model": "llama-3.2-1b",
        "padding": True,
        "allocator": "expandable",
        "eval_batch": 2,
        "eval_rows_kept": 10,
        "saves": "weights",
        "goodput": 0.9,
        "tokens": 10**9,
        "unmodelled": ["torch_compile"],
    },
    "grpo": {
        "model": "qwen3-0.6b",
        "objective": "grpo",
        "micro_batch": 4,
        "generations": 4,
        "completion_len": 128,
        "rollout": "vllm_colocated",
        "gpu_memory_utilization": 0.25,
    },
    "distill": {"model": "llama-3.2-1b", "objective": "distill", "teacher": "llama-3.1-8b", "seq_len": 512},
    "images": {"model": "vit-base", "task": "image_classification", "image_size": 384, "micro_batch": 8},
    "megatron": {
        "model": "llama-3.1-8b",
        "gpu": "h100-sxm",
        "gpus": 16,
        "framework": "megatron",
        "tensor_parallel": 2,
        "pipeline_parallel": 2,
        "context_parallel": 2,
        "virtual_stages": 2,
        "grad_accum": 8,
        "recompute": "selective",
    },
    "torchtitan": {"model": "llama-3.1-8b", "gpu": "h100-sxm", "gpus": 8, "framework": "torchtitan"},
    "traffic": {
        "kind": "inference",
        "model": "llama-3.1-8b",
        "gpu": "h100-sxm",
        "input_tokens": 2000,
        "output_tokens": 300,
        "requests_per_second": 2.5,
        "max_first_token_seconds": 1.5,
        "prefix_hit_rate": 0.25,
        "max_sequences": 64,
        "max_loras": 2,
    },
    "sglang": {"kind": "inference", "model": "qwen3-8b", "engine": "sglang", "batch": 4},
    "experts-in-ram": {
        "kind": "inference",
        "model": "qwen3-30b-a3b",
        "gpu": "rtx-4090",
        "engine": "llama.cpp",
        "quantization": "q4_k_m",
        "cpu_expert_layers": 12,
    },
}
TRACED = (
    "typed",
    "whole-run",
    "grpo",
    "distill",
    "images",
    "megatron",
    "torchtitan",
)  # these need the worker, so the tests read them and don't estimate them
EXPORTS = {
    "trainer": ("qlora", "py"),
    "trl": ("fsdp1", "yaml"),
    "deepspeed": ("zero3", "json"),
    "accelerate": ("fsdp1", "yaml"),
    "vllm": ("vllm", "sh"),
    "megatron": ("megatron", "sh"),
    "torchtitan": ("torchtitan", "toml"),
    "sglang": ("sglang", "sh"),
    "llama.cpp": ("experts-in-ram", "sh"),
}

JOB = {"model": "gpt2", "tokens": 10**9}
PLAN = {
    "start": "2027-01-04",
    "end": "2027-03-31",
    "objective": "time",
    "allow_tight": True,
    "allow_late": True,
    "time_factor": 1.125,
    "currency": {"code": "EUR", "per_usd": 0.925},
    "budget_usd": 22_000,
    "team_budgets_usd": {"vision": 1500.5, "搜索": 12.125},
    "fleet": [
        {"name": "lab", "gpu": {"base": "a100-sxm-80gb", "memory_gib": 70}, "gpus_per_node": 2, "host_ram_gib": 1024},
        {"name": "burst", "gpu": "l4", "nodes": 2, "gpus_per_node": 1, "usd_per_gpu_hour": 1.125, "cloud": True},
        {
            "name": "bought",
            "gpu": "l40s",
            "gpus_per_node": 1,
            "purchase_usd": 12_000.5,
            "lifetime_years": 2.5,
            "running_usd_per_gpu_hour": 0.125,
        },
    ],
    "workloads": [
        {
            "name": "café; v2",
            "team": "vision",
            "scenario": JOB | {"method": "lora", "lora_targets": ["c_attn"]},
            "runs": 2,
            "priority": 1,
            "deadline": "2027-02-15 17:00",
        },
        {
            "name": "=1+1",
            "team": "搜索",
            "scenario": JOB | {"gpus": 2, "sharding": "fsdp1", "measured_step_seconds": 1.125},
            "earliest": "2027-01-11",
            "after": ["café; v2"],
        },
        {
            "name": "chat",
            "scenario": {"kind": "inference", "model": "llama-3.2-1b", "engine_version": "0.10"},
            "concurrent_users": 4,
            "min_tokens_per_second": 2.5,
            "deadline": "2027-01-31",
        },
        {"name": "booking", "gpu": "l40s", "gpus": 1, "hours": 12.5},
        {"name": "batched", "scenario": JOB, "global_batch": 16},
        {"name": "too wide", "scenario": JOB | {"gpus": 8}},
    ],
}

_TRAINING = [SCENARIOS["zero3"], {"model": "gpt2"}]
_SERVING = [
    SCENARIOS["llama-cpp"],
    SCENARIOS["device-map"],
    {"kind": "inference", "model": "llama-3.1-8b", "context": 131_072, "gpu": "rtx-4090"},
    SCENARIOS["vllm"],
]
_LOCKS = ["attention", "loss", "autocast", "weight_dtype", "checkpointing", "optimizer", "offload", "sharding"]

# By a name for the result: the function, and the arguments of each call. {} is the release's folder.
CALLS = {
    "training": ("estimate", [{"scenario": scenario} for scenario in _TRAINING]),
    "serving": ("estimate", [{"scenario": scenario} for scenario in _SERVING]),
    "size": ("size", [{"model": "gpt2", "library": "auto"}]),
    "advice": (
        "advise",
        [
            {"scenario": {"model": "gpt2", "grad_accum": 4}, "rank": "cost", "lock": _LOCKS, "allow": ["gpus"]},
            {"scenario": {"model": "gpt3-175b", "grad_accum": 2}, "lock": _LOCKS},
        ],
    ),
    "reading": ("read_configs", [{"paths": ["{}/inputs/axolotl.yml", "{}/inputs/deepspeed.json"]}]),
    "traffic": ("estimate", [{"scenario": SCENARIOS["traffic"]}]),
    "sweep": ("sweep", [{"scenario": {"model": "gpt2"}, "gpu": ["l4", "h100-sxm"]}]),
    "schedule": ("plan", [{"plan": "{}/plans/every-field.yaml"}]),
}
PRINTED = {
    "training": ["estimate {}/scenarios/zero3.yaml --json", "estimate --model gpt2 --json"],
    "serving": [f"estimate {{}}/scenarios/{name}.yaml --json" for name in ("vllm", "llama-cpp", "device-map")],
    "size": ["size gpt2 --library transformers --json"],
    "advice": [f"advise --model gpt2 --grad-accum 4 --rank changes --lock {','.join(_LOCKS)} --allow gpus --json"],
    "schedule": ["plan {}/plans/every-field.yaml --workloads {}/sheets/every-field.csv --dates day-first --json"],
    "traffic": ["estimate {}/scenarios/traffic.yaml --json"],
    "sweep": ["sweep gpu=l4,h100 --model gpt2 --json"],
    "diagnosis": ["diagnose {}/inputs/error.log --json"],
    "machine": ["machine --json"],
    "accuracy": ["accuracy --rows --json"],
    "measure": [
        "measure --model '{layers: 2, heads: 2, width: 128, vocabulary: 1000}' --seq-len 16 --autocast none --json"
    ],
}
EXITS = [
    "--help",
    "presets",
    "estimate --model gpt2 --check --no-checkpointing --keep-outputs",
    "estimate --model gpt3-175b",
    "estimate --model gpt3-175b --check",
    "estimate --model gpt2 --gpus 0",
    "estimate --kind inference --model qwen3-32b --engine transformers --max-memory '{0: 20GiB, cpu: 64GiB}'",
    "export trl {}/inputs/axolotl.yml --micro-batch 1",
    "size gpt2",
    "plan",
]
INPUTS = {
    "axolotl.yml": (
        "base_model: gpt2\ngradient_accumulation_steps: 4\nsequence_len: 512\nload_in_4bit: false\n"
        "sampel_packing: true\ntorch_compile: true\n"
    ),
    "error.log": (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.27 GiB. GPU 0 has a total capacity of "
        "23.51 GiB of which 3.60 GiB is free. Including non-PyTorch memory, this process has 19.90 GiB memory in use. "
        "Of the allocated memory 19.40 GiB is allocated by PyTorch, and 40.00 MiB is reserved by PyTorch but "
        "unallocated.\n"
    ),
    "deepspeed.json": '{"zero_optimization": {"stage": 2}, "gradient_accumulation_steps": 8}\n',
}
