"""A Trainer gives its facts at train(), and then plays a few steps, its evaluation and its saving.

Where the card can't play it, the facts alone are the answer.
"""

import json
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from ...card.replacing import nothing, wrap
from . import channel, evaluation
from .accelerating import BACKEND_VARIABLES, DEEPSPEED, SPLIT, check_variables, is_on
from .patching import hands_on_to_super, replaced, without_variables
from .playing import PLAY
from .weights import described

# TRL's trainers act on these as they are built: they start vLLM, or run the reference model on every row.
_POSTPONED = {
    "use_vllm": "The virtual card can't play vLLM.",
    "precompute_ref_log_probs": "The reference model would first have to run on every row.",
}
_PLAIN: dict[str, Any] = {"deepspeed": None, "fsdp": [], "fsdp_plugin_args": None, "parallelism_config": None}
# Generating a token takes some 50 operations in each block, so this many take about a minute to play.
_MOST_GENERATED_BLOCKS = 20_000


def check_arguments(module: Any) -> None:
    @wrap(module.TrainingArguments, "__post_init__")
    def resolve(usual: Any, self: Any) -> None:
        channel.mark("arguments")
        _check_backend(self)
        if self.tf32 and PLAY.card.model.capability < (8, 0):
            PLAY.give_up("Its arguments ask for tf32, which this GPU lacks.")
            self.tf32 = False
        if PLAY.why_unplayed:
            with replaced(self, deepspeed=None), without_variables(*BACKEND_VARIABLES):
                usual(self)
        else:
            usual(self)
        self.vramplan_postponed = {name: True for name in _POSTPONED if getattr(self, name, False)}
        for name in self.vramplan_postponed:
            PLAY.give_up(_POSTPONED[name])
            setattr(self, name, False)
        if self._n_gpu > 1:
            PLAY.give_up("With several GPUs and no launcher, the Trainer would use DataParallel, which is not played.")
            self._n_gpu = 1


def _check_backend(args: Any) -> None:
    check_variables()
    if args.use_cpu:
        PLAY.give_up("The Trainer's arguments ask for the CPU.")
    if args.deepspeed:
        PLAY.give_up(DEEPSPEED)
    if getattr(args, "parallelism_config", None):
        PLAY.give_up(SPLIT)
    if (args.fsdp or is_on("ACCELERATE_USE_FSDP")) and "LOCAL_RANK" not in os.environ:
        PLAY.give_up("FSDP needs a launcher, such as torchrun.")


def stop_after_steps(callbacks: Any) -> None:
    @wrap(callbacks.DefaultFlowCallback, "on_step_end")
    def on_step_end(usual: Any, self: Any, args: Any, state: Any, control: Any, **keywords: Any) -> Any:
        control = usual(self, args, state, control, **keywords)
        if PLAY.has_played_steps:
            PLAY.has_ended_loop = PLAY.has_ended_loop or not control.should_training_stop
            control.should_training_stop = True
            # A whole run would evaluate and save sooner or later. What is due at an epoch's end follows by itself.
            is_delayed = args.eval_strategy == "epoch" and args.eval_delay
            control.should_evaluate = args.eval_strategy == "steps" or bool(is_delayed)
            control.should_save = args.save_strategy == "steps"
        return control


def play_training(module: Any) -> None:
    @wrap(module.Trainer, "__init__")
    def init(usual: Any, self: Any, model: Any = None, args: Any = None, *arguments: Any, **keywords: Any) -> None:
        args = args or module.TrainingArguments("tmp_trainer")
        _check_backend(args)  # The script may have changed them.
        with replaced(args, report_to=[], push_to_hub=False):
            _build(partial(usual, self, model, args, *arguments, **keywords), args)
        if not hands_on_to_super(type(self).train):  # A subclass has a training loop of its own.
            self.train = partial(_train, type(self).train, self)

    wrap(module.Trainer, "train")(_train)
    if channel.SETTINGS["allow_writes"]:  # Made-up figures must not replace real ones.
        module.Trainer.save_state = module.Trainer.save_metrics = nothing


def _build(build: Callable[[], None], args: Any) -> None:
    if not PLAY.why_unplayed:
        try:
            build()
            return
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            PLAY.give_up(f"The Trainer could not be built, with {described(error)}")
    sys.modules["accelerate.state"].AcceleratorState._reset_state()
    with replaced(args, **_PLAIN, use_liger_kernel=False):
        build()


def shard_references(utilities: Any) -> None:
    """TRL does so after the Trainer is built."""
    if not hasattr(utilities, "prepare_fsdp"):  # in this version
        return

    @wrap(utilities, "prepare_fsdp")
    def prepare(usual: Any, model: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return usual(model, *arguments, **keywords)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            PLAY.give_up(f"Sharding the reference model failed with {described(error)}")
            return model


def _train(train: Callable[..., Any], trainer: Any, *arguments: Any, **keywords: Any) -> Any:
    if not PLAY.trainer and not PLAY.has_played_steps:
        _report_facts(trainer)
    try:
        return train(trainer, *arguments, **keywords)
    except Exception as error:
        if PLAY.trainer and not PLAY.has_played_steps and not PLAY.card.failures:
            traceback.print_exc()
            PLAY.give_up(f"Its training failed with {described(error)}")
            PLAY.end("error")
        raise


def _report_facts(trainer: Any) -> None:
    facts = _facts_apart(trainer)
    if "error" in facts:
        PLAY.card.note("remark", f"The Trainer gives no scenario. {facts['error']}")
    else:
        PLAY.trainer = facts
        channel.report_for_now({"recording": None, "trainer": facts | {"unplayed": "Its play crashed or hung."}})
        if _generates_too_much(trainer.args, facts):
            PLAY.give_up("Its generation would take too long to play.")
    if PLAY.why_unplayed:
        PLAY.end("cut_short")
    if channel.SETTINGS["allow_writes"] and facts.get("evaluation"):
        PLAY.card.note("not_played", evaluation.SKIPPED)


def _facts_apart(trainer: Any) -> dict[str, Any]:
    """In a fork, since reading the rows, making an optimizer and trying the loss would change the run."""
    from .run_facts import facts_or_error

    if not hasattr(os, "fork"):
        return json.loads(facts_or_error(trainer))
    reading, writing = os.pipe()
    with patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):  # Otherwise tokenizers warns of the fork.
        child = os.fork()
    if not child:
        try:
            # The pools' threads are gone, and they would be waited for.
            torch.set_num_threads(1)
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
            PLAY.card.lift_limit()
            with os.fdopen(writing, "w", encoding="utf-8") as pipe:
                pipe.write(facts_or_error(trainer))
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, encoding="utf-8") as pipe:
        text = pipe.readline()  # Workers of the child's may keep the pipe open.
    os.waitpid(child, 0)
    return json.loads(text) if text else {"error": "Reading its rows crashed."}


def _generates_too_much(args: Any, facts: dict[str, Any]) -> bool:
    config = facts["model"]["config"]
    blocks = (config.get("text_config") or config).get("num_hidden_layers") or config.get("n_layer") or 1
    tokens = getattr(args, "max_completion_length", None) if hasattr(args, "use_vllm") else 0
    return bool(PLAY.wanted_steps) and (tokens or 0) * blocks * (PLAY.wanted_steps or 0) > _MOST_GENERATED_BLOCKS
