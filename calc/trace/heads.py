"""Stops a transformers model before its head, for the losses that never hold all the logits."""

from contextlib import suppress
from typing import Any

from calc.record.losses import chunked_cross_entropy, fused_cross_entropy, tiled_divergence


class _ReachedHeadError(Exception):
    """Stops the forward pass before the logits."""


def hidden_states(model: Any, inputs: dict[str, Any]) -> Any:
    """What the model would hand to its head."""
    reached: list[Any] = []

    def stop(_head: Any, args: tuple[Any, ...]) -> None:
        reached.append(args[0])
        raise _ReachedHeadError

    with model.get_output_embeddings().register_forward_pre_hook(stop), suppress(_ReachedHeadError):
        model(**{name: value for name, value in inputs.items() if name != "labels"})
    if not reached:
        raise NotImplementedError("the model never calls its head, so only the standard loss applies")
    return reached.pop()


def loss_without_logits(model: Any, inputs: dict[str, Any], kind: str, rows: int) -> Any:
    weight = model.get_output_embeddings().weight
    if kind == "fused":
        return fused_cross_entropy(hidden_states(model, inputs), weight, rows)
    hidden = hidden_states(model, inputs)
    return chunked_cross_entropy(hidden.clone(), weight, rows)  # TRL copies out the positions that have a label


def chunked_divergence(model: Any, hidden: Any, rows: int) -> Any:
    """As TRL's DistillationTrainer. The teacher's hidden states are taken to be as wide as the student's."""
    return tiled_divergence(hidden.clone(), model.get_output_embeddings().weight, hidden.detach().clone(), rows)
