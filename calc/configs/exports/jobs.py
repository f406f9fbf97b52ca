"""Which tasks and objectives the plain Trainer and TRL's scripts run, and what those need besides the config."""

from collections.abc import Iterator

from calc.configs.exports.heads import HEADS
from calc.job.objectives import OBJECTIVES
from calc.job.settings import applies
from calc.models.source import load_model
from calc.scenario import Scenario

_AROUND_IT = "accelerate or deepspeed for the launch, or scenario"
_TWO_WAY_IMAGES = ("gemma3", "paligemma", "molmo2")  # the model types that trl/trainer/sft_trainer.py checks for


def other_job(format_name: str, run: Scenario) -> str | None:
    """Why this format would run another job than the scenario's."""
    if format_name in ("trainer", "trl") and run.task == "embedding":
        return f"task embedding is run by sentence-transformers, for which there is no export. Export {_AROUND_IT}."
    return _not_for_trainer(run) if format_name == "trainer" else _not_for_trl(run) if format_name == "trl" else None


def _not_for_trainer(run: Scenario) -> str | None:
    if run.objective not in ("sft", "dpo"):  # DPO's export says in a note that it is SFT's
        return f"The plain Trainer does not run {OBJECTIVES[run.objective].title}. Export trl."
    if run.images and applies(run, "images"):
        return "The trainer script makes no images. Export trl, whose scripts take a dataset that has them."
    return None


def _not_for_trl(run: Scenario) -> str | None:
    if run.task != "causal_lm" and run.objective != "reward":
        others = "trainer" if run.task in HEADS and run.objective == "sft" else _AROUND_IT
        return f"TRL's scripts train causal language models and reward models, not task {run.task}. Export {others}."
    if run.objective == "distill" and run.teacher is None:
        return "TRL's distillation needs a teacher. Name one."
    if run.objective == "distill" and run.loss == "standard":
        return (
            "With the standard loss, distillation is TRL's GKDTrainer, which has no script. "
            f"Set loss to chunked for its DistillationTrainer, or export {_AROUND_IT}."
        )
    if run.loss == "fused" and applies(run, "loss"):
        return "TRL's trainers have a head of their own, and refuse Liger's fused one. Set loss to chunked."
    return _adapters_not_for_trl(run) or _images_not_for_trl(run)


def _adapters_not_for_trl(run: Scenario) -> str | None:
    if run.method == "full" or run.objective == "reward":
        return None
    if run.lora_targets != "all-linear" and "lm_head" in run.lora_targets:
        return "TRL refuses an adapter on lm_head. Take it out of lora_targets."
    copies = {"lm_head", "embed_tokens"} & set(run.lora_modules_to_save)
    uses_vllm = applies(run, "rollout") and run.rollout != "transformers"
    if copies and uses_vllm and load_model(run.model).inventory.tied_head:
        return f"vLLM ties this model's embedding and head, so TRL refuses to train {min(copies)} as a copy of its own."
    return None


def _images_not_for_trl(run: Scenario) -> str | None:
    if not run.images or not applies(run, "images"):
        return None
    if run.objective == "dpo" and not run.reference_model:
        return "TRL can't work out the reference's scores beforehand for images. Turn reference_model on."
    if run.attention == "flash" and load_model(run.model).config.get("model_type") in _TWO_WAY_IMAGES:
        return "This model's image tokens attend both ways, which FlashAttention can't do. Set attention to sdpa."
    return None


def job_notes(run: Scenario) -> Iterator[str]:
    """For TRL's scripts."""
    if applies(run, "rollout"):
        yield f"TRL cuts no prompt. This estimate is for prompts of up to {run.seq_len - run.completion_len:,} tokens."
        if run.rollout == "vllm_server":
            yield "Start the server first, on other GPUs: trl vllm-serve."
        elif run.rollout != "transformers":
            yield "vLLM has to be installed beside TRL."
    if run.images:
        yield f"The dataset decides the images. This estimate is for {run.images} in each row."
