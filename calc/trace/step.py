"""One microbatch as a trainer runs it: to train, to evaluate or to generate. The tensors may be real or hollow."""

from collections.abc import Callable
from typing import Any

import torch

from calc.record.losses import whole_divergence
from calc.trace.building import DTYPES
from calc.trace.heads import chunked_divergence, hidden_states, loss_without_logits
from calc.trace.shape import Shape
from calc.trace.tasks import INPUTS, loss_of
from calc.trace.towers import image_inputs
from calc.trace.trainee import Trainee

Signal = Callable[[], None]


def _inputs(trainee: Trainee, shape: Shape) -> dict[str, Any]:
    inputs = INPUTS[trainee.graph.task](trainee.model, trainee.graph, shape)
    if trainee.tower:
        inputs |= image_inputs(trainee.model, trainee.tower, inputs["input_ids"], shape)
    return inputs


def autocast(trainee: Trainee) -> Any:
    device, dtype = next(trainee.model.parameters()).device, trainee.graph.autocast
    return torch.autocast(device.type, DTYPES.get(dtype), enabled=dtype != "none")


def _widened(tensor: Any, trainee: Trainee) -> Any:
    """Under mixed precision, accelerate converts every output to fp32."""
    return tensor if trainee.graph.autocast == "none" else tensor.float()


def _loss_and_output(trainee: Trainee, inputs: dict[str, Any], shape: Shape, call: Any) -> tuple[Any, Any]:
    with autocast(trainee):
        if trainee.graph.loss != "standard":
            return loss_without_logits(trainee.model, inputs, trainee.graph.loss, shape.loss_rows), None
        output = (call or trainee.model)(**inputs)
    return loss_of(output, trainee.graph.task), output if trainee.graph.keep_outputs else None


def _distillation_loss(trainee: Trainee, inputs: dict[str, Any], shape: Shape, after_teacher: Signal) -> Any:
    """The teacher's pass, which is a profile of its own, comes between the student's and the loss."""
    del inputs["labels"]
    if trainee.graph.loss == "standard":
        with autocast(trainee):
            logits = trainee.model(**inputs).logits
        logits = _widened(logits, trainee)
        after_teacher()
        return whole_divergence(logits)
    with autocast(trainee):
        hidden = hidden_states(trainee.model, inputs)
    after_teacher()
    with autocast(trainee):
        return chunked_divergence(trainee.model, hidden, shape.loss_rows)


def forward_backward(
    trainee: Trainee,
    shape: Shape,
    before_reference: Signal = lambda: None,
    before_backward: Signal = lambda: None,
    call: Any = None,
) -> Any:
    """Gives what the loop still holds. `call` is a wrapper such as DDP."""
    inputs = _inputs(trainee, shape)
    if trainee.graph.distills:
        loss, kept = _distillation_loss(trainee, inputs, shape, before_reference), None
    else:
        loss, kept = _loss_and_output(trainee, inputs, shape, call)
    if trainee.graph.reference_pass:
        before_reference()
        with torch.no_grad():
            _loss_and_output(trainee, inputs, shape, call)
    before_backward()
    getattr(call, "backward", torch.autograd.backward)(loss)
    return kept


@torch.no_grad()
def evaluate(trainee: Trainee, shape: Shape) -> list[Any]:
    """One batch of the Trainer's prediction_step. Gives what it hands to compute_metrics, or a teacher's output."""
    graph, inputs = trainee.graph, _inputs(trainee, shape)
    # For the logits, Liger takes the standard path. TRL takes its loss as ever, and then runs the model again.
    if graph.loss == "chunked" or (graph.loss == "fused" and graph.evaluation == "loss"):
        _loss_and_output(trainee, inputs, shape, None)
        if graph.evaluation == "loss":
            return []
    if graph.loss == "chunked" or graph.distills:
        del inputs["labels"]
    with autocast(trainee):
        output = trainee.model(**inputs)
    tensors = [value for name, value in output.items() if name != "loss" and isinstance(value, torch.Tensor)]
    widened = [_widened(tensor, trainee) for tensor in tensors]
    return [*widened, output] if graph.distills and graph.use_cache else widened


@torch.no_grad()
def generate(trainee: Trainee, shape: Shape, before_decoding: Signal) -> Any:
    """What `generate` does for a prompt, and for each token after it. Gives the cache."""
    inputs = _inputs(trainee, shape)
    inputs.update(use_cache=True, logits_to_keep=1)
    del inputs["labels"]
    if trainee.graph.padding:  # prompts are padded on the left
        inputs["attention_mask"] = inputs["attention_mask"].flip(1)
    cache = _sampled(trainee, inputs)
    before_decoding()
    following = {"input_ids": inputs["input_ids"][:, -1:], "cache": cache, "use_cache": True}
    if trainee.graph.padding:
        following["attention_mask"] = torch.nn.functional.pad(inputs["attention_mask"], (0, 1), value=1)
    return _sampled(trainee, following)


def _sampled(trainee: Trainee, inputs: dict[str, Any]) -> Any:
    with autocast(trainee):
        output = trainee.model(**inputs)
    scores = _widened(output.logits, trainee)[:, -1].to(torch.float32, copy=True)
    chances = scores.softmax(-1)
    torch.empty_like(chances)  # multinomial's noise
    return output.cache
