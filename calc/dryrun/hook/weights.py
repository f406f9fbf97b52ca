"""transformers' from_pretrained, which loads a stand-in for the checkpoint, and notes how it was called."""

import copy
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...card.recorder import Unplayable
from ...card.replacing import wrap
from .channel import SETTINGS, is_marked, refuse
from .checkpoints import loading, saved_tensors, stand_in
from .playing import PLAY

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "token", "revision", "subfolder")
_SPLITS = ("tp_plan", "tp_size", "distributed_config")
_MOST_SAMPLES = 8  # A script that generates more may keep them, or train on them.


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


def load_from_configs(modeling: Any) -> None:
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # Threads would allocate in another order each time.
    os.environ.pop("HF_ENABLE_PARALLEL_LOADING", None)
    base = modeling.PreTrainedModel
    usual_pretrained = base.from_pretrained.__func__

    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *arguments: Any, **keywords: Any) -> Any:
        def load(options: dict[str, Any]) -> Any:
            return usual_pretrained(cls, pretrained_model_name_or_path, *arguments, **options)

        if pretrained_model_name_or_path is None:  # The script brings the tensors itself.
            return load(keywords)
        return _load_and_note(load, cls, str(pretrained_model_name_or_path), keywords)

    base.from_pretrained = classmethod(from_pretrained)
    _fill_checkpoints(modeling)

    @wrap(base, "_check_and_adjust_attn_implementation")
    def check(usual: Any, self: Any, attn_implementation: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return usual(self, attn_implementation, *arguments, **keywords)
        except Exception as error:
            if not any(sign in str(attn_implementation) for sign in ("flash", "/")):
                raise
            PLAY.give_up(f"Its attention, {attn_implementation}, could not be set up: {described(error)}")
            return attn_implementation


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"


def _fill_checkpoints(modeling: Any) -> None:
    @wrap(modeling, "_get_resolved_checkpoint_files")
    def resolve(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        if loading and keywords.get("pretrained_model_name_or_path") and not keywords.get("gguf_file"):
            return [loading[-1].path], None
        return usual(*arguments, **keywords)

    @wrap(modeling.HfQuantizer, "preprocess_model")
    def preprocess(usual: Any, self: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        if loading and not self.pre_quantized:  # The checkpoint has the layers that are about to be replaced.
            loading[-1].fill(_as_published(model, modeling))
        return usual(self, model, *arguments, **keywords)

    base, usual_load = modeling.PreTrainedModel, modeling.PreTrainedModel._load_pretrained_model

    def load(model: Any, *arguments: Any, **keywords: Any) -> Any:
        if loading and keywords.get("expected_keys"):  # an adapter's
            tensors = saved_tensors(model)
            loading[-1].fill({name: tensors[name].to("meta") for name in keywords["expected_keys"] if name in tensors})
        elif loading and not loading[-1].is_filled:
            loading[-1].fill(_as_published(model, modeling))
        return usual_load(model, *arguments, **keywords)

    base._load_pretrained_model = staticmethod(load)

    @wrap(base, "load_adapter")
    def load_adapter(usual: Any, *arguments: Any, **keywords: Any) -> Any:
        with stand_in():
            return usual(*arguments, **keywords)


def _as_published(model: Any, modeling: Any) -> dict[str, Any]:
    tied = getattr(model, "all_tied_weights_keys", {})
    tensors = {name: tensor for name, tensor in saved_tensors(model).items() if name not in tied}
    is_packed = getattr(model, "is_quantized", False)
    if hasattr(modeling, "revert_weight_conversion") and not is_packed:  # transformers 5 joins experts as it loads.
        return modeling.revert_weight_conversion(model, tensors)
    return tensors


def _load_and_note(load: Any, cls: Any, name: str, keywords: dict[str, Any]) -> Any:
    hub = {option: keywords[option] for option in _HUB_OPTIONS if option in keywords}
    given = keywords.get("config")
    published = _published(type(given) if hasattr(given, "to_dict") else cls.config_class, name, hub)
    quantization = _as_dict(published.get("quantization_config")) | _as_dict(keywords.get("quantization_config"))
    stored = getattr(torch, str(published.get("dtype") or published.get("torch_dtype")), None)
    if not stored and (keywords.get("dtype") or keywords.get("torch_dtype") or "auto") == "auto":
        PLAY.card.note("remark", "A model's config names no dtype, so its checkpoint was taken to be in fp32.")
    failures = len(PLAY.card.failures)
    try:
        # A checkpoint that is quantised already has tensors of several dtypes, which the model tells.
        with stand_in(None if published.get("quantization_config") else stored):
            loaded = load(dict(keywords))
    except Exception as error:
        if len(PLAY.card.failures) > failures:  # transformers may give running out of memory another error's name.
            raise
        loaded = _load_plainly(load, cls, name, keywords, quantization, error)
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    folder = Path(name, hub.get("subfolder") or "")
    hub_id = "" if hub.get("subfolder") else name  # For a subfolder, the id alone would load another model.
    model.vramplan_loading = Loading(
        str(folder.resolve()) if folder.exists() else hub_id,
        hub.get("revision") and str(hub["revision"]),
        (folder / "config.json").read_text(encoding="utf-8") if (folder / "config.json").is_file() else None,
        published,
        model.config.dtype,
        quantization or _as_dict(getattr(model.config, "quantization_config", None)),
        is_marked("arguments"),
        {key: keywords[key] for key in _SPLITS if keywords.get(key)},
    )
    return loaded


def _load_plainly(
    load: Any, cls: Any, name: str, keywords: dict[str, Any], quantization: dict[str, Any], error: Exception
) -> Any:
    """Whole on one card, and without what needs further packages, since a Trainer's facts may still be had."""
    plain = {key: value for key, value in keywords.items() if key not in (*_SPLITS, "device_mesh", "kernel_config")}
    plain["use_kernels"] = False
    if plain.get("device_map") is not None:
        plain["device_map"] = {"": 0}
    if quantization and not (quantization.get("load_in_4bit") or quantization.get("load_in_8bit")):
        hub = {option: keywords[option] for option in _HUB_OPTIONS if option in keywords}
        config = copy.deepcopy(plain.get("config")) or cls.config_class.from_pretrained(name, **hub)
        vars(config).pop("quantization_config", None)
        plain |= {"config": config, "quantization_config": None}
    why = f"from_pretrained failed with {described(error)}"
    try:
        with stand_in():
            loaded = load(plain)
    except torch.OutOfMemoryError:
        PLAY.give_up(why)
        with stand_in():
            return load(plain)
    except Exception:  # The fault is the script's own, and it may be ready for that.
        raise error from None
    PLAY.give_up(why)
    return loaded


def _published(config_class: Any, name: str, hub: dict[str, Any]) -> dict[str, Any]:
    try:
        return config_class.from_pretrained(name, **hub).to_dict()
    except (OSError, ValueError, AttributeError):  # The script brought the config, and the folder holds only weights.
        return {}


def _as_dict(config: Any) -> dict[str, Any]:
    return config.to_dict() if hasattr(config, "to_dict") else dict(config or {})


def remember_targets(lora: Any) -> None:
    """peft writes the modules that it found over what was asked for."""

    @wrap(lora.LoraConfig, "__post_init__")
    def remember(usual: Any, self: Any) -> None:
        usual(self)
        self.vramplan_targets = self.target_modules


def skip_unplayable_samples(generation: Any) -> None:
    """Scripts often show a sample before they train. Where it can't be played, it comes back as its prompt."""
    skipped: list[int] = []  # the samples of each call

    @wrap(generation.GenerationMixin, "generate")
    def generate(usual: Any, self: Any, inputs: Any = None, *arguments: Any, **keywords: Any) -> Any:
        prompts = keywords.get("input_ids") if inputs is None else inputs
        count = 0 if prompts is None else len(prompts)
        may_skip = 0 < count <= _MOST_SAMPLES - sum(skipped)
        is_sample = may_skip and "transformers.trainer" in sys.modules and not PLAY.trainer
        if is_sample and SETTINGS["allow_writes"]:  # Made-up tokens would stop the run at its next write.
            PLAY.card.note("not_played", "a sample from generate(), which is skipped with --allow-writes")
        elif not PLAY.why_unplayed:
            try:
                return usual(self, inputs, *arguments, **keywords)
            except (Unplayable, ImportError) as error:
                if not is_sample:
                    raise
                PLAY.give_up(f"generate() failed with {described(error)}")
        if not may_skip:
            refuse(PLAY.why_unplayed)
        skipped.append(count)
        return prompts
