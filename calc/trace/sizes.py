"""A model's size as accelerate counts it, with its head and without."""

from typing import Any

import torch
import transformers
from accelerate import init_empty_weights
from accelerate.commands.estimate import estimate_training_usage
from accelerate.utils import calculate_maximum_sizes

from calc.errors import InputError, quoted
from calc.trace.building import build_model, make_config
from calc.trace.inventory import own_tensors, role_of


def transformers_sizes(config: dict[str, Any]) -> dict[str, Any]:
    whole = build_model(config)
    # As its command does, which unties the weights that some models share. Alone, it allocates each tensor first.
    with torch.device("meta"), init_empty_weights():
        try:
            bare = transformers.AutoModel.from_config(make_config(config), dtype=torch.float32)
        except ValueError:  # no headless class is registered, and accelerate's command fails
            bare = None
    return _sizes(whole, bare)


def timm_sizes(architecture: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Also the tensors, since no inventory is taken of a timm model."""
    try:
        import timm
    except ImportError:
        raise InputError("This is a timm model, and timm is not installed: pip install 'vramplan[timm]'.") from None
    if not timm.is_model(architecture):
        raise InputError(f"timm {timm.__version__} has no architecture {quoted(architecture)}. Check the name.")
    with torch.device("meta"), init_empty_weights():
        model = timm.create_model(architecture, pretrained=False, **arguments)
    head = model.get_classifier() if hasattr(model, "get_classifier") else None
    tensors = [
        [name, list(tensor.shape), role_of(owner, name, tensor, head)]
        for name, owner, tensor in own_tensors(model, set())
    ]
    sizes = _sizes(model, model) | {"tensors": tensors}
    image = list(model.pretrained_cfg.get("input_size", (3, 224, 224)))
    return sizes | {"image": image, "activation_bytes": _saved_for_backward(model, image)}


def _saved_for_backward(model: Any, image: list[int]) -> int | None:
    """For one image in fp32. None where the model can't run on the meta device."""
    saved: dict[int, Any] = {}

    def keep(tensor: Any) -> Any:
        saved[id(tensor.untyped_storage())] = tensor.untyped_storage()
        return tensor

    try:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            model.to("meta")(torch.empty(2, *image, device="meta"))  # batch norm refuses to train on one
    except Exception:
        return None
    own = {id(tensor.untyped_storage()) for tensor in (*model.parameters(), *model.buffers())}
    return sum(storage.nbytes() for key, storage in saved.items() if key not in own) // 2


def _sizes(whole: Any, bare: Any | None) -> dict[str, Any]:
    _, (largest, names) = calculate_maximum_sizes(whole)
    found = {"architecture": type(whole).__name__, "largest_bytes": largest, "largest_name": next(iter(names), "")}
    if bare is None:
        return found | {"accelerate": None}
    total, (largest, _) = calculate_maximum_sizes(bare)
    training = {dtype: estimate_training_usage(total, dtype) for dtype in ("float32", "float16")}
    counted = {"total_bytes": total, "largest_bytes": largest, "training": training}
    parameters = sum(parameter.numel() for parameter in bare.parameters())
    return found | {"accelerate": counted | {"architecture": type(bare).__name__, "parameters": parameters}}
