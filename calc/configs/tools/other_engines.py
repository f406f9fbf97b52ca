"""Servers that we don't model. Their model and sizes are read, and sized as vLLM's under a doubt."""

from calc.configs.config import Config, field_value
from calc.configs.findings import PROGRAM
from calc.configs.tools import common, vllm
from calc.configs.tools.tool import Row, Tool, read_only, table


def _doubt(config: Config) -> None:
    if entry := config.first(PROGRAM):
        config.mark_unmodelled(entry, "other_engine")


OTHER_ENGINE = Tool(
    "other-engine",
    "this server",
    lambda config: False,
    table(
        *(Row(row.fields, row.read) for row in vllm.ROWS.values()),
        Row(("engine",), _doubt),
        common.model_row("model_path", "model_id", "model"),
        read_only("context", "max_total_tokens", "session_len", "max_model_len", read=vllm.tokens),
        read_only("gpu_memory_utilization", "cuda_memory_fraction"),
        read_only("tensor_parallel", "tp", "tensor_parallel_size", "num_shard"),
        read_only("pipeline_parallel", "pipeline_parallel_size"),
        read_only("replicas", "dp", "data_parallel_size", read=lambda value: field_value("gpus", value)),
    ),
    vllm.VLLM.defaults,
    vllm.VLLM.apply_rules,
    programs=(r"text-generation-launcher|lmdeploy|trtllm-serve",),
)
