"""The report on a trainer that is about to train."""

import json
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer
from transformers.modeling_outputs import CausalLMOutputWithPast

from ...card.places import is_script
from .channel import as_json, is_marked, versions
from .devices import visible_gpus
from .launchers import world_size
from .model_facts import NoScenario, model_facts, other_models, package_of
from .patching import hands_on_to_super, replaced
from .row_facts import row_facts

_VARIABLES = re.compile(r"(ACCELERATE|FSDP|PARALLELISM_CONFIG)_\w+|PYTORCH_(CUDA_)?ALLOC_CONF")
_SECRET = re.compile(r"(^|_)(token|key|secret|password)$")
_STEP_METHODS = ("train", "_inner_training_loop", "training_step", "compute_loss")


def facts_or_error(trainer: Any) -> str:
    """As one line of JSON."""
    try:
        # accelerate's loaders would hide their batch size, and give one process's share of the rows.
        with replaced(trainer.accelerator, prepare=lambda loader: loader, prepare_data_loader=lambda loader: loader):
            vars(trainer).pop("_eval_dataloaders", None)
            return as_json(_facts_of(trainer)) + "\n"
    except NoScenario as error:
        return as_json({"error": str(error)})
    except Exception as error:
        traceback.print_exc()
        return as_json({"error": f"Its rows or its optimizer could not be read, with {type(error).__name__}."})


def _facts_of(trainer: Any) -> dict[str, Any]:
    model = model_facts(trainer.model)
    loader = trainer.get_train_dataloader()
    kinds = [kind for kind in type(trainer).__mro__ if kind.__module__.startswith("trl.")]
    return {
        "trainer": type(trainer).__name__,
        "trl_trainer": kinds[0].__name__ if kinds else None,
        "versions": versions(),
        "arguments": _arguments(trainer.args),
        "variables": {name: value for name, value in os.environ.items() if _VARIABLES.fullmatch(name)},
        "deepspeed": _deepspeed_config(trainer.args),
        "gpus": world_size(),
        "nodes": int(os.environ.get("GROUP_WORLD_SIZE", 1)),
        "gpus_guessed": is_marked("gpus_guessed") and "LOCAL_RANK" in os.environ,
        "gpus_in_one_process": 1 if "LOCAL_RANK" in os.environ else visible_gpus(),
        "compiled": any(hasattr(part, "_orig_mod") or part._compiled_call_impl for part in trainer.model.modules()),
        "cuda_graphs": is_marked("cuda_graphs"),
        "model": model,
        "other_models": other_models(trainer),
        "optimizer": _custom_optimizer(trainer),
        "rows": row_facts(trainer, loader),
        "evaluation": _evaluation(trainer),
        "custom_code": _custom_code(trainer, loader),
    }


def _arguments(args: Any) -> dict[str, Any]:
    values = {name: getattr(args, name, None) for name in args.__dataclass_fields__ if not _SECRET.search(name)}
    if parallelism := values.get("parallelism_config"):
        values["parallelism_config"] = {name: size for name, size in vars(parallelism).items() if "_size" in name}
    # Any other object may hold anything, as a model's loading options can hold a token.
    kept = ("fsdp_config", "accelerator_config", "parallelism_config", "liger_kernel_config")
    return {
        name: value
        for name, value in (values | getattr(args, "vramplan_postponed", {})).items()
        if isinstance(value, (str, int, float, list)) or name in kept or name.endswith("checkpointing_kwargs")
    }


def _deepspeed_config(args: Any) -> Any:
    given = args.deepspeed or os.environ.get("ACCELERATE_DEEPSPEED_CONFIG_FILE")
    if isinstance(given, dict) or given in (None, "none"):
        return given if isinstance(given, dict) else None
    text = str(given) if str(given).lstrip().startswith("{") else Path(given).read_text(encoding="utf-8")
    return json.loads(text)


def _is_inherited(trainer: Any, name: str) -> bool:
    owner = next((kind for kind in type(trainer).__mro__ if name in vars(kind)), Trainer)
    return owner.__module__.partition(".")[0] in ("transformers", "trl")


def _custom_optimizer(trainer: Any) -> dict[str, Any] | None:
    """The one that the script made, in place of that which `optim` names."""
    is_custom = not _is_inherited(trainer, "create_optimizer") or getattr(trainer, "optimizer_cls_and_kwargs", None)
    if not _is_inherited(trainer, "create_optimizer_and_scheduler"):
        trainer.create_optimizer_and_scheduler(1)
    elif is_custom:
        trainer.create_optimizer()
    optimizer = trainer.optimizer
    if optimizer is None:
        return None
    return {
        "class": type(optimizer).__name__,
        "bits": getattr(getattr(optimizer, "args", None), "optim_bits", None),
        "paged": getattr(optimizer, "is_paged", False),
        **{name: bool(optimizer.defaults.get(name)) for name in ("fused", "momentum", "amsgrad")},
    }


def _evaluation(trainer: Any) -> dict[str, Any] | None:
    """What follows train() has not run yet, so a call of evaluate() there is found by its name."""
    args, sets = trainer.args, trainer.eval_dataset
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if is_script(frame)]
    is_called = any({"evaluate", "predict"} & set(frame.f_code.co_names) for frame in frames)
    is_behind_flag = any("do_eval" in frame.f_code.co_names for frame in frames)
    is_asked = args.eval_strategy != "no" or args.do_eval or args.eval_on_start or is_marked("evaluated")
    if sets is None or not (is_asked or (is_called and not is_behind_flag)):
        return None
    loaders = [trainer.get_eval_dataloader(name) for name in (sets if isinstance(sets, dict) else [None])]
    return {
        "sets": [row_facts(trainer, loader) for loader in loaders],
        "gathers_logits": trainer.compute_metrics is not None and not args.prediction_loss_only,
        "reduces_logits": trainer.preprocess_logits_for_metrics is not None or args.batch_eval_metrics,
    }


def _custom_code(trainer: Any, loader: Any) -> list[str]:
    """The parts of a step that are the script's, and may allocate anything."""
    names = [name for name in _STEP_METHODS if not _is_inherited(trainer, name)]
    # The override has then run already, up to its call of the Trainer's method.
    if "train" in names and hands_on_to_super(type(trainer).train):
        names.remove("train")
    if "compute_loss" in names and _passes_loss_on(trainer, loader):
        names.remove("compute_loss")
    function = getattr(trainer, "compute_loss_func", None)
    if callable(function) and package_of(function) != "trl":
        names.append("compute_loss_func")
    return names


def _passes_loss_on(trainer: Any, loader: Any) -> bool:
    """Whether compute_loss runs the model once and takes only its loss, tried on an output that has nothing else."""
    calls: list[Any] = []

    def run(*_: Any, **keywords: Any) -> Any:
        calls.append(keywords)
        return CausalLMOutputWithPast(loss=torch.ones((), requires_grad=True))

    class Model:
        __call__ = forward = staticmethod(run)

        def __getattr__(self, name: str) -> Any:
            return getattr(trainer.model, name)

    try:
        batch = loader.collate_fn([next(iter(loader.dataset))])
        with replaced(torch.nn.Module, __call__=lambda *_, **__: calls.append("a module with weights")):
            return trainer.compute_loss(Model(), batch).numel() == len(calls) == 1
    except Exception:  # The script's loss needed the logits, or more.
        return False
