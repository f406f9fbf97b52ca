"""The Trainer and its arguments are built with no backend, and train() gives the report."""

import traceback
from collections import defaultdict
from typing import Any

from ...card.replacing import wrap
from .accelerating import BACKEND_VARIABLES
from .channel import FOLDER, mark, refuse, report
from .patching import Patch, hands_on_to_super, replaced, without_variables

# TRL's trainers act on these as they are built: they start vLLM, or run the reference model.
_POSTPONED = ("use_vllm", "precompute_ref_log_probs")


def _arguments(module: Any) -> None:
    @wrap(module.TrainingArguments, "__post_init__")
    def resolve(usual: Any, self: Any) -> None:
        mark("arguments")
        with replaced(self, deepspeed=None), without_variables(*BACKEND_VARIABLES):
            usual(self)
        self.vramplan_postponed = {name: True for name in _POSTPONED if getattr(self, name, False)}
        for name in self.vramplan_postponed:
            setattr(self, name, False)


def _trainer(module: Any) -> None:
    @wrap(module.Trainer, "__init__")
    def init(usual: Any, self: Any, model: Any = None, args: Any = None, *arguments: Any, **keywords: Any) -> None:
        args = args or module.TrainingArguments("tmp_trainer")
        local = {"output_dir": str(FOLDER / "output"), "report_to": [], "push_to_hub": False}
        plain: dict[str, Any] = {"deepspeed": None, "fsdp": [], "fsdp_plugin_args": None, "parallelism_config": None}
        with replaced(args, **local, **plain, use_liger_kernel=False):
            usual(self, model, args, *arguments, **keywords)
        if not hands_on_to_super(type(self).train):  # A subclass's training loop must not start either.
            self.train = lambda *_, **__: _stop(self)
        self.evaluate = _evaluate

    module.Trainer.train = lambda self, *_, **__: _stop(self)


def _evaluate(*_: Any, **__: Any) -> dict[str, float]:
    mark("evaluated")
    return defaultdict(float, eval_loss=0.0)


def _stop(trainer: Any) -> None:
    from .run_facts import facts_of

    try:
        facts = facts_of(trainer)
    except Exception as error:  # If the error were raised, the script might catch it and go on.
        traceback.print_exc()
        refuse(f"The script reached train(), but its rows or its optimizer could not be made: {error!r:.600}.")
    report({"recording": None, "trainer": facts})


PATCHES: list[Patch] = [("transformers.training_args", _arguments), ("transformers.trainer", _trainer)]
