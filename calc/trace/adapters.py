"""LoRA through peft itself, and stand-ins for bitsandbytes' layers under it."""

from types import MethodType
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from calc.errors import InputError
from calc.profiles.graph import Graph
from calc.trace.building import DTYPES
from calc.trace.recorder import record_work, scratch
from calc.trace.work import flops_kind

_ANY_DROPOUT = 0.1  # every rate above 0 allocates the same


def add_adapters(model: Any, graph: Graph) -> None:
    """In place. Afterwards only the adapters and the modules to save require gradients."""
    from peft import LoraConfig, get_peft_model

    quantized = quantizable_layers(model) if graph.quantized_bits else []
    if graph.kbit_upcast:
        model.float()
    if quantized and not next(model.parameters()).is_meta:
        _quantize_for_real(model, quantized, graph)
        quantized = []
    targets = graph.lora_targets
    # A router that subclasses Linear returns more than a tensor, and peft's wrapper fails on it.
    routers = [name for name, module in model.named_modules() if _is_linear_router(module)]
    config = LoraConfig(
        exclude_modules=routers or None,
        r=graph.lora_rank,
        target_modules=None if targets == "default" else targets if isinstance(targets, str) else list(targets),
        lora_dropout=_ANY_DROPOUT * graph.lora_dropout,
        modules_to_save=list(graph.modules_to_save) or None,
        init_lora_weights=False,
    )
    try:
        with torch.device(next(model.parameters()).device):
            get_peft_model(model, config, autocast_adapter_dtype=False)
    except ValueError as error:
        raise InputError(_refusal(model, error)) from None
    for name, module in model.named_modules():
        if name.rpartition(".")[2].startswith("lora_"):
            module.to(DTYPES[graph.adapter_dtype])
    for layer in quantized:
        layer.quantized = (
            graph.quantized_bits,
            torch.float16 if graph.quantized_bits == 8 else DTYPES[graph.weight_dtype],
        )
        layer.forward = MethodType(_quantized_forward, layer)
    for module in model.modules():
        if hasattr(module, "lora_A") and hasattr(getattr(module, "base_layer", None), "quantized"):
            module.forward = MethodType(_adapter_on_quantized_forward, module)


def _is_linear_router(module: Any) -> bool:
    return isinstance(module, nn.Linear) and type(module).__name__.endswith("Router")


def _quantize_for_real(model: Any, layers: list[Any], graph: Graph) -> None:
    """For a measured run: bitsandbytes' own layers, with NF4's double quantisation."""
    try:
        import bitsandbytes as bnb
    except ImportError:
        raise InputError("Measuring QLoRA needs bitsandbytes: pip install bitsandbytes") from None
    names = {module: name for name, module in model.named_modules()}
    while layers:
        layer = layers.pop()
        weight = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).detach()
        shape = weight.shape[1], weight.shape[0], layer.bias is not None
        if graph.quantized_bits == 8:
            twin = bnb.nn.Linear8bitLt(*shape, has_fp16_weights=False, device="cpu")
        else:
            twin = bnb.nn.Linear4bit(*shape, DTYPES[graph.weight_dtype], quant_type="nf4", device="cpu")
        twin.weight.data, twin.bias = weight.cpu().contiguous(), layer.bias
        model.set_submodule(names.pop(layer), twin.to(weight.device))
    setattr(model, f"is_loaded_in_{graph.quantized_bits}bit", True)


def _refusal(model: Any, error: Exception) -> str:
    linear = (name for name, module in model.named_modules() if isinstance(module, nn.Linear | Conv1D))
    names = dict.fromkeys(name.rpartition(".")[2] for name in linear)
    cause = " ".join(str(error).split()).split(". ")[0][:200]
    return f"peft refuses these lora_targets: {cause}. Use all-linear, or names from: {', '.join(names)}."


def quantizable_layers(model: Any) -> list[Any]:
    """Exact Linear and Conv1D modules but the head (transformers/integrations/bitsandbytes.py)."""
    head = model.get_output_embeddings()
    return [module for module in model.modules() if type(module) in (nn.Linear, Conv1D) and module is not head]


class _QuantizedProduct(torch.autograd.Function):
    """bitsandbytes/autograd/_functions.py: the weight is expanded for each product, and the input is not saved."""

    @staticmethod
    def forward(ctx: Any, values: Any, bits: int, features: int) -> Any:
        ctx.shape, ctx.bits = values.shape, bits
        if bits == 8:
            ctx.save_for_backward(values)
            held = [scratch(*values.shape, dtype=torch.int8), scratch(*values.shape[:-1], features, dtype=torch.int32)]
            output = scratch(*held[1].shape, dtype=values.dtype)
            record_work(flops_kind(values.dtype), 2, *values.shape, features)
            record_work("bytes", 10, *output.shape)
            return output
        return values @ _expanded(values.shape[-1], features, values.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient @ _expanded(gradient.shape[-1], ctx.shape[-1], gradient.dtype), None, None


def _expanded(rows: int, columns: int, dtype: Any) -> Any:
    return torch.zeros(rows, columns, dtype=dtype)


def _quantized_forward(layer: Any, values: Any) -> Any:
    bits, compute_dtype = layer.quantized
    features = layer.nf if isinstance(layer, Conv1D) else layer.out_features
    return _QuantizedProduct.apply(values.to(compute_dtype), bits, features).to(values.dtype)


def _adapter_on_quantized_forward(layer: Any, values: Any) -> Any:
    """As peft/tuners/lora/bnb.py, which differs from the plain layer in when it casts and copies."""
    result = layer.base_layer(values)
    if layer.base_layer.quantized[0] == 4:
        result = result.clone()
    down, up, dropout = layer.lora_A["default"], layer.lora_B["default"], layer.lora_dropout["default"]
    converts = not torch.is_autocast_enabled("cpu")
    if converts:
        values = values.to(down.weight.dtype)
    update = up(down(dropout(values))) * layer.scaling["default"]
    if converts:
        update = update.to(result.dtype)
    return result + update
