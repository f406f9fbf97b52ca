"""vLLM's YAML and its command line, which have the same keys."""

import re

from calc.configs.dialects import common
from calc.configs.findings import AUTO
from calc.configs.sheet import Sheet, field_value, word
from calc.errors import InputError
from calc.units import parse_count

KEYS = (
    "max_model_len",
    "gpu_memory_utilization",
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "data_parallel_size",
    "kv_cache_dtype",
    "max_num_batched_tokens",
    "max_num_seqs",
    "served_model_name",
    "enforce_eager",
    "enable_prefix_caching",
    "no_enable_prefix_caching",
    "cpu_offload_gb",
)
# Kernels' names for a format. compressed-tensors and modelopt can hold several: the checkpoint says which.
_FORMATS = {"awq": "awq", "gptq": "gptq", "marlin": "gptq", "bitsandbytes": "nf4-double", "modelopt_fp4": "nvfp4"}


def read_vllm(sheet: Sheet) -> None:
    common.read_model(sheet, "model")
    sheet.take("weight_dtype", "dtype", read=lambda name: "fp32" if word(name) == "float" else common.dtype(name))
    sheet.take("kv_dtype", "kv_cache_dtype", read=_kv_dtype)
    sheet.take("tensor_parallel", "tensor_parallel_size", "tp")
    sheet.take("pipeline_parallel", "pipeline_parallel_size", "pp")
    sheet.take("replicas", "data_parallel_size", "dp", read=lambda value: field_value("gpus", value))
    sheet.take("gpu_memory_utilization", "gpu_memory_utilization")
    sheet.take("max_batched_tokens", "max_num_batched_tokens", read=_tokens)
    sheet.take("batch", "max_num_seqs")
    sheet.take("context", "max_model_len", read=_tokens)
    if (entry := sheet.first("quantization", "q")) and not entry.is_auto:
        name = word(entry.value).replace("-", "_")
        try:
            known = _FORMATS.get(name) or _FORMATS.get(name.partition("_")[0])
            sheet.state(entry, "quantization", known or field_value("quantization", name))
        except InputError:
            sheet.assume("quantization", AUTO, "the checkpoint's config says which format it holds")


def _kv_dtype(value: object) -> str:
    return "fp8" if word(value).startswith("fp8") else field_value("kv_dtype", value)


def _tokens(value: object) -> int | str:
    """To vLLM, 1k is 1,000 and 1K is 1,024."""
    if word(value) == "-1":
        return AUTO
    return field_value("context", parse_count(value) if re.search(r"\d\s*[km]\s*$", str(value)) else value)
