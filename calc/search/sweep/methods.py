"""The methods by which a card may hold a model, from the one that gives up least to the leanest."""

from collections.abc import Iterator

from calc.models.source import load_model
from calc.scenario import Scenario, is_set
from calc.search.advice.space import Changes
from calc.training.wording import METHOD_TITLES


def methods(given: Scenario) -> Iterator[Changes]:
    """A method, a sharding or a format that the scenario states is kept."""
    return _training(given) if given.kind == "training" else _serving(given)


def _training(given: Scenario) -> Iterator[Changes]:
    can_shard = given.gpus > 1 and not is_set(given, "sharding") and given.framework == "transformers"
    sharded = {"sharding": "fsdp2"} | ({"sync_each_batch": True} if given.grad_accum > 1 else {})
    for method in [given.method] if is_set(given, "method") else METHOD_TITLES:
        ways: list[Changes] = [{"method": method}]
        if method == "qlora" and not is_set(given, "quantize_experts"):
            ways += [{"method": method, "quantize_experts": True}] * load_model(given.model).inventory.has_experts
        for way in ways:
            yield way
            if can_shard:
                yield way | sharded


def _serving(given: Scenario) -> Iterator[Changes]:
    from calc.configs.comparing import resolve  # only here, so that training starts without them
    from calc.search.advice.serving import smaller_formats

    yield {}
    if not is_set(given, "quantization"):
        yield from ({"quantization": name} for name in smaller_formats(resolve(given)))


def method_title(run: Scenario) -> str:
    """Of a scenario with every field worked out."""
    if run.kind == "inference":
        return run.weight_dtype if run.quantization == "none" else run.quantization
    return METHOD_TITLES[run.method]
