"""Stand-ins for the kernels of SyncBatchNorm, which only CUDA has (ATen/native/cuda/Normalization.cu)."""

from typing import Any

import torch

from ..record.liger import count_kernel
from .recorder import CardRecorder

aten = torch.ops.aten


def install(recorder: CardRecorder) -> None:
    def unknown(tensor: Any) -> Any:
        recorder.overwrite(tensor)
        return tensor

    def for_each_channel(count: int, values: Any, *_: Any) -> Any:
        count_kernel(1, values)
        return tuple(unknown(values.new_empty(values.shape[1], dtype=torch.float32)) for _ in range(count))

    def like_input(values: Any, *_: Any) -> Any:
        count_kernel(2, values)
        return unknown(torch.empty_like(values))

    recorder.stand_ins |= {
        aten.batch_norm_stats.default: lambda *args: for_each_channel(2, *args),
        aten.batch_norm_gather_stats_with_counts.default: lambda *args: for_each_channel(2, *args),
        aten.batch_norm_backward_reduce.default: lambda *args: for_each_channel(4, *args),
        aten.batch_norm_elemt.default: like_input,
        aten.batch_norm_backward_elemt.default: like_input,
    }
