"""One rank's part of a transformers model, by the model's own plans for tensor and expert parallelism."""

from functools import partial
from math import ceil
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from calc.errors import InputError
from calc.profiles.graph import Graph
from calc.record.collectives import exchanged, gather, paired, reduce
from calc.record.vocabulary import EXPERT


def split(model: Any, graph: Graph) -> None:
    """In place, on the meta device."""
    for degree, plan, kind in ((graph.tensor, model.tp_plan, "tensor"), (graph.expert, model.ep_plan, "expert")):
        if degree > 1 and not plan:
            raise InputError(f"transformers has no {kind}-parallel plan for {type(model).__name__}.")
    narrowed: dict[int, Any] = {}  # a tied weight stays one
    for name, module in list(model.named_modules()):
        if graph.tensor > 1 and (style := _style(name, model.tp_plan)):
            _split_layer(module, style, graph.tensor, narrowed)
        if graph.expert > 1 and _style(name, model.ep_plan) == "ep_dispatch_experts":
            _split_experts(module, graph, rows_for_a_token(model, graph))


def rows_for_a_token(model: Any, graph: Graph) -> int:
    """That the busiest rank's experts get. Tensor-parallel ranks each send a share of them."""
    if graph.expert == 1 or graph.framework != "transformers":
        return 1
    return ceil(model.config.get_text_config().num_experts_per_tok * graph.expert_load / graph.tensor)


def _style(name: str, plan: dict[str, str]) -> str | None:
    numbered = ".".join("*" if part.isdigit() else part for part in name.split("."))
    return plan.get(numbered)


def _narrow(module: Any, name: str, dimension: int, ways: int, narrowed: dict[int, Any]) -> None:
    if (whole := module._parameters.get(name)) is not None:
        shape = list(whole.shape)
        shape[dimension] = -(-shape[dimension] // ways)
        _, module._parameters[name] = narrowed.setdefault(id(whole), (whole, nn.Parameter(whole.new_empty(shape))))


def _split_layer(module: Any, style: str, ways: int, narrowed: dict[int, Any]) -> None:
    """distributed/tensor_parallel.py. DTensor's collectives make new tensors."""
    summed = partial(reduce, in_place=False)
    if style == "embedding_rowwise":
        _narrow(module, "weight", 0, ways, narrowed)
        module.padding_idx = None
        module.forward = partial(_look_up, module, module.forward)
        module.register_forward_hook(lambda _module, _args, output: paired(output, summed))
    elif style in ("colwise", "colwise_gather_output", "packed_colwise"):
        whole = module.out_features
        for name in ("weight", "bias"):
            _narrow(module, name, 0, ways, narrowed)
        module.out_features = len(module.weight)
        module.register_forward_pre_hook(lambda _module, args: paired(args[0], back=summed))
        if style == "colwise_gather_output":
            joined, cut = partial(_joined, ways=ways, size=whole), partial(_cut, size=module.out_features)
            module.register_forward_hook(lambda _module, _args, output: paired(output, joined, cut))
    elif style in ("rowwise", "rowwise_split_input"):
        whole = module.in_features
        _narrow(module, "weight", 1, ways, narrowed)
        module.in_features = module.weight.shape[1]
        if style == "rowwise_split_input":
            cut, joined = partial(_cut, size=module.in_features), partial(_joined, ways=ways, size=whole)
            module.register_forward_pre_hook(lambda _module, args: paired(args[0], cut, joined))
        module.register_forward_hook(lambda _module, _args, output: paired(output, summed))
    elif style != "replicated_with_grad_allreduce":
        raise InputError(f"This model's tensor-parallel plan has the style {style}, which we don't model.")


def _look_up(module: Any, forward: Any, *args: Any) -> Any:
    """DTensor has no split form of an embedding's backward, so every rank makes the whole vocabulary's gradient."""
    part = module.weight
    whole = paired(part, lambda rows: rows[:1].expand(module.num_embeddings, -1), lambda all_: all_[: len(part)])
    with patch.dict(module._parameters, weight=whole):
        return forward(*args)


def _joined(part: Any, ways: int, size: int) -> Any:
    """The parts arrive one after the other, and are copied side by side."""
    return gather(part, ways, -1)[..., :size].clone(memory_format=torch.contiguous_format)


def _cut(whole: Any, size: int) -> Any:
    return whole[..., :size].clone(memory_format=torch.contiguous_format)


def _split_experts(module: Any, graph: Graph, copies: int) -> None:
    """distributed/expert_parallel.py, AllToAllEP: each pair of a token and an expert travels as a row."""
    for name in list(module._parameters):
        _narrow(module, name, 0, graph.expert, {})
    module.num_experts //= graph.expert
    local = module.forward

    def dispatched(hidden: Any, chosen: Any, weights: Any) -> Any:
        order = chosen.new_empty(len(hidden) * copies)
        sent = hidden[order]
        rows = exchanged(sent, EXPERT)
        del sent
        results = local(rows, torch.empty_like(order)[:, None], rows.new_ones(len(rows), 1))
        returned = exchanged(results, EXPERT)
        by_token = torch.empty_like(returned)
        by_token[order] = returned
        output = (by_token.view(len(hidden), copies, -1) * weights[:, :1, None]).sum(1)
        return (output if graph.tensor == 1 else paired(output, partial(reduce, in_place=False))).to(hidden.dtype)

    module.forward = dispatched
