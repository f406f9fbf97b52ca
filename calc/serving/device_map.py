"""accelerate's device map for `max_memory`, with room left on each GPU for the cache and the working memory."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from calc.errors import InputError, quoted
from calc.results.records import worst
from calc.serving.formats import BITSANDBYTES
from calc.serving.generate_memory import gpu_memory, working_bytes
from calc.serving.job import ServingJob
from calc.serving.memory import Memory, Placed
from calc.serving.pipeline import layers_between
from calc.serving.weights import decoder_stack, sized_tensors
from calc.store import MemoryCache, digest
from calc.worker.process import JobError, cached_job

MOST_GPUS = 64
_UNITS = {"KIB": 2**10, "MIB": 2**20, "GIB": 2**30, "KB": 10**3, "MB": 10**6, "GB": 10**9}
_maps: MemoryCache[list[list[Any]]] = MemoryCache(32)


def parse_limit(limit: object) -> int:
    """As accelerate reads it: GB is decimal, and a small b at the end of it means bits."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d{1,9})?)\s*([kmg]i?b)?", str(limit).strip(), re.IGNORECASE)
    if not found:
        raise InputError(f"max_memory: {quoted(limit)} is not a size that accelerate reads, such as 20GiB or 500MB.")
    unit = found[2] or ""
    size = int(float(found[1]) * _UNITS.get(unit.upper(), 1))
    return size // 8 if len(unit) == 2 and unit.endswith("b") else size


def gpu_limits(max_memory: Mapping[str, Any]) -> dict[str, int]:
    odd = [device for device in max_memory if not re.fullmatch(r"0|[1-9]\d?|cpu|disk", device, re.ASCII)]
    if odd:
        raise InputError(f"max_memory: {quoted(odd[0])} is not a GPU's number, cpu or disk.")
    gpus = sorted((device for device in max_memory if device.isdigit()), key=int)
    if not 0 < len(gpus) <= MOST_GPUS:
        raise InputError(f"max_memory needs a limit for 1 to {MOST_GPUS} GPUs, as in {{0: 20GiB, cpu: 64GiB}}.")
    return {device: parse_limit(max_memory[device]) for device in gpus}


def mapped_memory(job: ServingJob, max_memory: Mapping[str, Any]) -> Memory:
    """The fullest GPU, with each module's device."""
    working, depth = working_bytes(job), len(job.weights.blocks)
    stack = decoder_stack(job.model.inventory)
    blocks = [f"{stack.path}.{index}" for index in range(depth)] if stack else [""]
    layers = [layers_between(job.layout, depth, index, index + 1) for index in range(depth)]
    bare = gpu_memory(job, 0, (), working)
    per_block = [gpu_memory(job, 0, kinds, working).needed - bare.needed for kinds in layers]
    # A limit is for torch's tensors, so the context comes out of the card and not out of the limit.
    usable = job.gpu.memory_bytes - bare.overhead
    gpus = gpu_limits(max_memory)
    limits = {device: min(limit, usable) - (bare.needed - bare.overhead) for device, limit in gpus.items()}
    limits |= {device: parse_limit(limit) for device, limit in max_memory.items() if device not in gpus}
    placed = _ask_accelerate(job, limits, dict(zip(blocks, per_block, strict=True)))
    homes = {part.module: part.device for part in placed}
    main = next((part.device for part in placed if part.device in gpus), next(iter(gpus)))
    streamed = max((part.bytes for part in placed if part.device not in gpus), default=0)
    # An offloaded layer runs on the first GPU, and leaves its cache there.
    runs_on = [homes[block] if homes.get(block) in gpus else main for block in blocks]
    found = []
    for device in gpus:
        cached = tuple(kind for kinds, home in zip(layers, runs_on, strict=True) if home == device for kind in kinds)
        held = sum(part.bytes for part in placed if part.device == device)
        limit = gpus[device] if gpus[device] < usable else None
        memory = gpu_memory(job, held, cached, working, streamed if device == main else 0, limit)
        over_limit = memory.device.low - memory.overhead > gpus[device] and bool(held or cached)
        found.append(replace(memory, verdict="oom") if over_limit else memory)
    fullest = max(found, key=lambda memory: (memory.verdict == "oom", memory.needed))
    if any(part.device == "disk" and part.bytes for part in placed):  # It runs, but too slowly to be called a fit.
        return replace(fullest, verdict=worst(fullest.verdict, "tight"), device_map=placed)
    return replace(fullest, device_map=placed)


def _ask_accelerate(job: ServingJob, limits: dict[str, int], caches: dict[str, int]) -> tuple[Placed, ...]:
    model = job.model
    tensors = sized_tensors(model.inventory, job.loading)
    arguments = {
        "config": model.config,
        "dtype": job.dtypes.weight_dtype,
        "quantised": {tensor.name: tensor.bytes for tensor in tensors if tensor.packed},
        "only_on_gpu": job.loading.format.name in BITSANDBYTES,
        "limits": limits,
        "caches": caches,
    }
    key = digest(arguments)
    try:
        rows = _maps.get(key) or _maps.put(key, cached_job("placing.device_map", private=model.private, **arguments))
    except JobError as error:
        raise InputError(f"accelerate can't make a device map for {model.name}: {error}") from None
    return tuple(Placed(*row) for row in rows)


def loading_snippet(job: ServingJob, device_map: Mapping[str, int | str]) -> str:
    """Python that loads the model with this map."""
    model, name = job.model, job.loading.format.name
    source = "path/to/model"
    if model.folder:
        source = str(model.folder)
    elif model.repo:
        source = model.repo.id
    stated = "quantization_config" in model.config or job.served.sizing_checkpoint is not None
    if name not in ("none", *BITSANDBYTES) and not stated:
        source = f"path/to/the-{name}-checkpoint"  # only bitsandbytes quantises while it loads
    dtype = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}[job.dtypes.weight_dtype]
    imports = [model.inventory.architecture]
    arguments = [json.dumps(source), f"dtype=torch.{dtype}", "device_map=device_map"]
    if model.repo and source == model.repo.id and model.repo.revision != "main":
        arguments.append(f"revision={json.dumps(model.repo.revision)}")
    if model.repo and source == model.repo.id and model.repo.folder:
        arguments.append(f"subfolder={json.dumps(model.repo.folder)}")
    if name in BITSANDBYTES and not stated:
        imports.append("BitsAndBytesConfig")
        arguments.append(f"quantization_config=BitsAndBytesConfig({_BITSANDBYTES_ARGUMENTS[name]})")
    if "disk" in device_map.values():
        arguments.append('offload_folder="offload"')
    entries = "".join(f"    {json.dumps(module)}: {json.dumps(device)},\n" for module, device in device_map.items())
    call = "".join(f"    {argument},\n" for argument in arguments)
    return (
        f"import torch\nfrom transformers import {', '.join(sorted(imports))}\n\n"
        f"device_map = {{\n{entries}}}\nmodel = {model.inventory.architecture}.from_pretrained(\n{call})\n"
    )


_OFFLOAD = "llm_int8_enable_fp32_cpu_offload=True"
_BITSANDBYTES_ARGUMENTS = {
    "bnb-int8": f"load_in_8bit=True, {_OFFLOAD}",
    "nf4": f'load_in_4bit=True, bnb_4bit_quant_type="nf4", {_OFFLOAD}',
    "nf4-double": f'load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, {_OFFLOAD}',
}
