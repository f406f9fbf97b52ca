"""Models are built as the script asks, with their parameters on the meta device: shapes and dtypes, and no memory."""

import copy
import inspect
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...card.replacing import wrap
from . import saves
from .channel import is_marked, refuse
from .patching import Patch, replaced

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "token", "revision", "subfolder")
# transformers 4 also takes these as plain keywords.
_BITSANDBYTES_OPTIONS = ("load_in_4bit", "load_in_8bit", "bnb_4bit_", "llm_int8_")
_MOST_SAMPLES = 8  # A script that generates more may keep them, or train on them.
_HANDWRITTEN_LOOP = (
    "The script runs a model before any Trainer's train(), and a dry run has no weights to run. If it has a training "
    "loop of its own, give its settings to `vramplan estimate`."
)


@dataclass
class Loading:
    """How from_pretrained was called."""

    name: str
    revision: str | None
    config_text: str | None  # of a folder's config.json as the script saw it, which may be its own unreal save
    published: dict[str, Any]  # its config, before the script changed anything
    dtype: Any
    quantization: dict[str, Any]
    after_arguments: bool  # only then can ZeRO-3 or FSDP shard it as it loads
    options: dict[str, Any]  # those that split it over GPUs


def _models(modeling: Any) -> None:
    base = modeling.PreTrainedModel
    base.from_pretrained = classmethod(_from_pretrained)

    @wrap(base, "_check_and_adjust_attn_implementation")
    def check(usual: Any, self: Any, attn_implementation: Any, *arguments: Any, **keywords: Any) -> Any:
        needs_gpu = any(sign in str(attn_implementation) for sign in ("flash", "/"))
        return attn_implementation if needs_gpu else usual(self, attn_implementation, *arguments, **keywords)

    @wrap(base, "resize_token_embeddings")
    def resize(
        usual: Any, self: Any, new_num_tokens: Any = None, pad_to_multiple_of: Any = None, *_: Any, **__: Any
    ) -> Any:
        # Resizing by the mean needs real values.
        return usual(self, new_num_tokens, pad_to_multiple_of, mean_resizing=False)


def _from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *arguments: Any, **keywords: Any) -> Any:
    import torch
    import transformers

    saves.note_hollow_weights()
    name = str(pretrained_model_name_or_path)
    hub = {option: keywords.pop(option) for option in _HUB_OPTIONS if option in keywords}
    given = keywords.pop("config", None)
    asked_dtype = keywords.pop("dtype", None) or keywords.pop("torch_dtype", None)
    quantization = keywords.pop("quantization_config", None)
    bare = {key: keywords.pop(key) for key in list(keywords) if key.startswith(_BITSANDBYTES_OPTIONS)}
    if bare.get("load_in_4bit") or bare.get("load_in_8bit"):
        quantization = transformers.BitsAndBytesConfig(**bare)
    attention = keywords.pop("attn_implementation", None)
    if isinstance(given, transformers.PretrainedConfig):
        config, options = copy.deepcopy(given), keywords
    else:
        config, options = cls.config_class.from_pretrained(given or name, return_unused_kwargs=True, **hub, **keywords)
    if attention:
        config._attn_implementation = attention
    published = _published(type(config), name, hub)
    quantization = _as_dict(published.get("quantization_config")) | _as_dict(quantization)
    dtype = _load_dtype(asked_dtype, published, config, bool(quantization))
    accepted = {key: value for key, value in options.items() if key in inspect.signature(cls.__init__).parameters}
    config.name_or_path = name
    empty = torch.empty
    with replaced(torch, empty=lambda *size, **given: empty(*size, **given | {"device": "meta"})):
        model = _built(cls, config, dtype, arguments, accepted)
    if quantization.get("load_in_4bit") or quantization.get("load_in_8bit"):
        _quantize(model, quantization)
    if adapter := (options.get("adapter_kwargs") or {}).get("_adapter_model_path"):
        from peft import PeftConfig

        model.add_adapter(PeftConfig.from_pretrained(adapter))
    if options.get("device_map") is not None:
        model.hf_device_map = {"": "cuda:0"}
    folder = Path(name, hub.get("subfolder") or "")
    hub_id = "" if hub.get("subfolder") else name  # For a subfolder, the id alone would load another model.
    model.vramplan_loading = Loading(
        str(folder.resolve()) if folder.exists() else hub_id,
        hub.get("revision"),
        (folder / "config.json").read_text(encoding="utf-8") if (folder / "config.json").is_file() else None,
        published,
        dtype,
        quantization,
        is_marked("arguments"),
        {key: options[key] for key in ("tp_plan", "tp_size", "distributed_config") if options.get(key)},
    )
    return (model.eval(), {}) if options.get("output_loading_info") else model.eval()


def _published(config_class: Any, name: str, hub: dict[str, Any]) -> dict[str, Any]:
    try:
        return config_class.from_pretrained(name, **hub).to_dict()
    except (OSError, ValueError):  # The script brought the config, and the folder holds only weights.
        return {}


def _as_dict(config: Any) -> dict[str, Any]:
    return config.to_dict() if hasattr(config, "to_dict") else dict(config or {})


def _load_dtype(asked: Any, published: dict[str, Any], config: Any, is_quantized: bool) -> Any:
    """transformers/modeling_utils.py, _get_dtype. Where only the weights could tell, fp32 errs on the safe side."""
    import torch
    import transformers

    if asked is None and transformers.__version__.startswith("4."):
        asked = "float16" if is_quantized else "float32"
    elif asked in (None, "auto"):
        asked = getattr(config, "dtype", None) or published.get("torch_dtype") or "float32"
    elif isinstance(asked, dict):
        asked = asked.get("", "float32")
    return getattr(torch, asked) if isinstance(asked, str) else asked


def _built(cls: Any, config: Any, dtype: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    import torch

    for part in (config, *(getattr(config, name, None) for name in getattr(config, "sub_configs", ()))):
        if part is not None:
            part.dtype = dtype
    usual = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        return cls(config, *arguments, **keywords)
    finally:
        torch.set_default_dtype(usual)


def _quantize(model: Any, settings: dict[str, Any]) -> None:
    """Scripts and peft look for bitsandbytes' classes. Its parameters would quantise when moved, so these are plain."""
    import bitsandbytes
    import torch
    from transformers.pytorch_utils import Conv1D

    bits = 4 if settings.get("load_in_4bit") else 8
    layer_class: Any = bitsandbytes.nn.Linear4bit if bits == 4 else bitsandbytes.nn.Linear8bitLt
    head = model.get_output_embeddings() or list(model.children())[-1]
    for name, module in list(model.named_modules()):
        if isinstance(module, (torch.nn.Linear, Conv1D)) and module is not head:
            shape = module.weight.shape if isinstance(module, Conv1D) else module.weight.shape[::-1]
            layer = layer_class(*shape, module.bias is not None, device="meta")
            weight = torch.nn.Parameter(module.weight.new_empty(shape[::-1]), requires_grad=False)
            weight.__dict__.update(vars(layer.weight), is_quantized_weight=True)
            layer.weight, layer.bias = weight, module.bias
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, layer)
    setattr(model, f"is_loaded_in_{bits}bit", True)
    model.is_quantized, model.quantization_method = True, "bitsandbytes"
    model.hf_quantizer = SimpleNamespace(
        is_trainable=True, is_qat_trainable=False, is_compileable=False, quantization_config=SimpleNamespace(**settings)
    )


def _generation(generation: Any) -> None:
    """Scripts often show a sample before they train. It comes back as its prompt."""
    asked: list[Any] = []

    def generate(self: Any, inputs: Any = None, *_: Any, **keywords: Any) -> Any:
        prompts = keywords.get("input_ids") if inputs is None else inputs
        asked.extend([] if prompts is None else prompts)
        if prompts is None or len(asked) > _MOST_SAMPLES:
            refuse(_HANDWRITTEN_LOOP)
        return prompts

    generation.GenerationMixin.generate = generate


def _saved_adapters(peft_model: Any) -> None:
    peft_model.load_peft_weights = lambda *_, **__: {}
    peft_model.set_peft_model_state_dict = lambda *_, **__: SimpleNamespace(missing_keys=[], unexpected_keys=[])


def _merging(lora: Any) -> None:
    lora.LoraModel.merge_and_unload = lambda self, *_, **__: self.unload()


def _asked_targets(lora: Any) -> None:
    """peft writes the modules that it found over what was asked for."""

    @wrap(lora.LoraConfig, "__post_init__")
    def remember(usual: Any, self: Any) -> None:
        usual(self)
        self.vramplan_targets = self.target_modules


PATCHES: list[Patch] = [
    ("transformers.modeling_utils", _models),
    ("transformers.generation.utils", _generation),
    ("peft.peft_model", _saved_adapters),
    ("peft.tuners.lora.model", _merging),
    ("peft.tuners.lora.config", _asked_targets),
]
