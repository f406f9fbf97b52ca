"""What a step trains on: how many sequences an example is, which other models it needs, and whether it generates."""

from collections.abc import Iterator
from math import ceil, gcd
from typing import Any, ClassVar

from calc.results.notes import Note, refusal, remark
from calc.scenario import Scenario

_ROLLOUT_FIELDS = ("completion_len", "rollout", "gpu_memory_utilization", "rollout_context")


class Objective:
    """Supervised fine-tuning, or pre-training."""

    title = ""
    sequences = 1  # for each example of a microbatch
    tasks: tuple[str, ...] = ()  # the heads that it can train; none names all
    fields: tuple[str, ...] = ()  # the scenario fields that only some objectives read
    defaults: ClassVar[dict[str, Any]] = {}
    dropout = True  # most of TRL's trainers switch it off
    has_teacher = False

    def reference_in_step(self, run: Scenario) -> bool:
        """A second forward pass, with no gradients, comes before backward."""
        return False

    def keeps_copy(self, run: Scenario) -> bool:
        """With adapters, the reference is the same model with those switched off."""
        return "reference_model" in self.fields and run.reference_model and run.method == "full"

    def generates(self, run: Scenario) -> bool:
        return False

    def batch_defaults(self, given: Scenario, gpus: int) -> dict[str, Any]:
        return {}

    def refusals(self, run: Scenario) -> Iterator[Note]:
        return iter(())

    def notes(self, run: Scenario) -> Iterator[Note]:
        return iter(())


class Dpo(Objective):
    title = "DPO"
    sequences = 2
    tasks = ("causal_lm", "seq2seq", "masked_lm")
    fields = ("reference_model",)
    defaults: ClassVar[dict[str, Any]] = {"loss": "chunked", "reference_model": True}
    dropout = False

    def reference_in_step(self, run: Scenario) -> bool:
        return run.reference_model

    def notes(self, run: Scenario) -> Iterator[Note]:
        if self.keeps_copy(run):
            wording = "DPO runs each pair as two sequences, then the reference under no_grad: a second, frozen model."
        elif run.reference_model:
            wording = "DPO runs each pair as two sequences. The reference is the same model with its adapters off."
        else:
            wording = "DPO runs each pair as two sequences. The reference's scores were worked out beforehand."
        yield remark("dpo", wording)


class Reward(Objective):
    title = "reward training"
    sequences = 2
    tasks = ("classification",)
    dropout = False

    def notes(self, run: Scenario) -> Iterator[Note]:
        yield remark("reward", "Reward training runs each pair as two sequences, through a head with one score.")


class Grpo(Objective):
    title = "GRPO"
    tasks = ("causal_lm",)
    fields = ("reference_model", "generations", *_ROLLOUT_FIELDS)
    defaults: ClassVar[dict[str, Any]] = {"loss": "chunked"}

    def generates(self, run: Scenario) -> bool:
        return True

    def notes(self, run: Scenario) -> Iterator[Note]:
        yield remark(
            "grpo",
            "Each step generates {count:,} completions on each GPU, all of the full length, and trains on them once. "
            "Rewards are taken to be functions: a reward model would need memory and time of its own.",
            count=run.micro_batch * run.grad_accum,
        )

    def batch_defaults(self, given: Scenario, gpus: int) -> dict[str, Any]:
        return {"grad_accum": given.generations // gcd(given.generations, given.micro_batch * gpus)}

    def refusals(self, run: Scenario) -> Iterator[Note]:
        """trl/trainer/grpo_config.py."""
        groups = run.generations
        if groups < 2:
            yield refusal("one_generation", "GRPO compares the completions of a prompt. Set generations to 2 or more.")
        if (batch := run.micro_batch * run.grad_accum * run.gpus) % groups:
            least = self.batch_defaults(run, run.gpus)["grad_accum"]
            yield refusal(
                "uneven_generations",
                "TRL refuses a step of {batch:,} completions, which don't divide into groups of {groups}. Set "
                "grad_accum to a multiple of {least}, or change generations.",
                batch=batch,
                groups=groups,
                least=least,
            ).mended_by(grad_accum=ceil(run.grad_accum / least) * least)
        if (batch := (run.eval_batch or 0) * run.gpus) % groups:
            yield refusal(
                "uneven_evaluation",
                "TRL refuses to evaluate {batch:,} completions at once, which don't divide into groups of {groups}. "
                "Change eval_batch or generations.",
                batch=batch,
                groups=groups,
            ).mended_by(eval_batch=groups // gcd(groups, run.gpus))


class Distill(Objective):
    """With the standard loss it is TRL's GKDTrainer, and otherwise its DistillationTrainer."""

    title = "distillation"
    tasks = ("causal_lm",)
    fields = ("teacher", *_ROLLOUT_FIELDS)
    dropout = False
    has_teacher = True

    def generates(self, run: Scenario) -> bool:
        return run.loss != "standard"

    def notes(self, run: Scenario) -> Iterator[Note]:
        how = (
            "As in TRL's DistillationTrainer, the student generates and the loss goes by tiles."
            if self.generates(run)
            else "As in TRL's GKDTrainer, the loss holds both models' logits many times over. The time that it spends "
            "generating is left out. With loss chunked these figures are for DistillationTrainer."
        )
        yield remark("distill", "The teacher is frozen in {dtype}, on the same GPUs. " + how, dtype=run.weight_dtype)


OBJECTIVES = {"sft": Objective(), "dpo": Dpo(), "grpo": Grpo(), "distill": Distill(), "reward": Reward()}
