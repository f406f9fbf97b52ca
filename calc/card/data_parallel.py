"""The copies between cards that nn.DataParallel makes, which only a build for CUDA has (csrc/cuda/comm.cpp)."""

from typing import Any

import torch
import torch.cuda.nccl

from .card import Card
from .replacing import always, replace


def install(card: Card) -> None:
    def scatter(tensor: Any, devices: list[int], sizes: Any, dim: int, _: Any) -> list[Any]:
        card.note("remark", "DataParallel's cards work side by side, and the time here is the sum of their work.")
        pieces = tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(devices), dim)
        return [piece.to(device) for piece, device in zip(pieces, devices, strict=False)]

    replace(torch._C, _scatter=scatter, _gather=_gather, _broadcast_coalesced=_broadcast)
    replace(torch.cuda.nccl, is_available=always(False), version=always((2, 27, 0)))


def _gather(tensors: list[Any], dim: int, destination: int) -> Any:
    """The pieces are joined on the host, since CUDA copies each straight into its place."""
    return torch.cat([tensor.cpu() for tensor in tensors], dim).to("cpu" if destination < 0 else destination)


def _broadcast(tensors: list[Any], devices: list[int], _: int) -> list[list[Any]]:
    return [[tensor.to(device) for tensor in tensors] for device in devices]
