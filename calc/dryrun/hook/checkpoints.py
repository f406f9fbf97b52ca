"""Stand-ins for a model's checkpoint, written from the model itself once it is built.

The library's own code then loads the stand-in, so casting, placing and quantising allocate as they really do.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace
from typing import Any

import torch

from ...card.replacing import nothing, wrap
from .channel import FOLDER
from .playing import PLAY
from .safetensors_files import write

_numbers = count()
loading: list["Checkpoint"] = []  # One model may load another as it is built, so the last is the current one.


class Checkpoint:
    def __init__(self, dtype: Any = None) -> None:
        """`dtype` is that of its floats, where it is known."""
        self.path = str(FOLDER / f"{os.getpid()}-{next(_numbers)}.safetensors")
        self.dtype, self.is_filled = dtype, False
        # transformers asks the file for its dtype where the config names none. fp32 errs on the safe side.
        write({"first": torch.empty(1, dtype=torch.float32, device="meta")}, self.path, {"format": "pt"})

    def fill(self, tensors: dict[str, Any]) -> None:
        write({name: self._as_stored(tensor) for name, tensor in tensors.items()}, self.path, {"format": "pt"})
        self.is_filled = True

    def _as_stored(self, tensor: Any) -> Any:
        if not tensor.is_meta:  # A buffer that the model has computed keeps its values.
            return tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        return tensor.to(self.dtype) if self.dtype and tensor.dtype.is_floating_point else tensor


@contextmanager
def stand_in(dtype: Any = None) -> Iterator[None]:
    loading.append(Checkpoint(dtype))
    try:
        yield
    finally:
        loading.pop()


def saved_tensors(model: Any) -> dict[str, Any]:
    """A file holds tied weights once."""
    names: dict[int, str] = {}
    tensors = {name: value for name, value in model.state_dict(keep_vars=True).items() if torch.is_tensor(value)}
    for name, tensor in tensors.items():
        names.setdefault(id(tensor), name)
    return {name: tensors[name].detach() for name in names.values()}


def quantize_on_load(module: Any) -> None:
    """What bitsandbytes saves can't be told from shapes. Quantising on load ends with the same tensors."""

    @wrap(getattr(module, "HfQuantizer", None) or module.DiffusersQuantizer, "__init__")
    def init(usual: Any, self: Any, quantization_config: Any, **keywords: Any) -> None:
        usual(self, quantization_config, **keywords)
        if loading and self.pre_quantized and quantization_config.quant_method == "bitsandbytes":
            self.pre_quantized = False
            PLAY.card.note("remark", "The checkpoint is quantised already, and was played as if quantised on load.")


def load_diffusers_from_configs(modeling: Any) -> None:
    base = modeling.ModelMixin
    usual_pretrained = base.from_pretrained.__func__
    modeling._fetch_index_file = modeling._fetch_index_file_legacy = nothing
    modeling._get_model_file = lambda *_, **__: loading[-1].path

    def from_pretrained(cls: Any, *arguments: Any, **keywords: Any) -> Any:
        with stand_in():
            return usual_pretrained(cls, *arguments, **keywords)

    usual_config = sys.modules["diffusers.configuration_utils"].ConfigMixin.from_config.__func__

    def from_config(cls: Any, *arguments: Any, **keywords: Any) -> Any:
        model = usual_config(cls, *arguments, **keywords)
        if loading and isinstance(model, base):  # A model's parts are built first, so the whole comes last.
            loading[-1].fill(model.state_dict())
        return model

    base.from_pretrained = classmethod(from_pretrained)
    sys.modules["diffusers.configuration_utils"].ConfigMixin.from_config = classmethod(from_config)


def accept_any_variant(pipelines: Any) -> None:
    """A pipeline looks for the files of a variant, such as fp16, which were not fetched."""
    pipelines._identify_model_variants = lambda folder, variant, config: dict.fromkeys(config, variant)


def load_absent_adapters(module: Any) -> None:
    """peft builds an adapter from its config, and its file only brings the values."""
    module.load_peft_weights = lambda *_, **__: {}

    @wrap(module, "set_peft_model_state_dict")
    def set_state(
        usual: Any, model: Any, peft_model_state_dict: Any, adapter_name: str = "default", *rest: Any, **more: Any
    ) -> Any:
        if peft_model_state_dict:
            return usual(model, peft_model_state_dict, adapter_name, *rest, **more)
        weights = [weight for name, weight in model.named_parameters() if adapter_name in name.split(".")]
        read = [torch.empty(weight.shape, dtype=weight.dtype, device="cuda") for weight in weights]  # as peft would
        for weight, values in zip(weights, read, strict=True):
            if weight.is_meta and more.get("low_cpu_mem_usage"):
                torch.utils.swap_tensors(weight, torch.nn.Parameter(values, weight.requires_grad))
        return SimpleNamespace(missing_keys=[], unexpected_keys=[])


def skip_timm_weights(builder: Any) -> None:
    """timm builds a whole model on the host, and its checkpoint only brings the values."""
    builder.load_pretrained = nothing
