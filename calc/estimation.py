"""`calc.estimate`: one door to both kinds of result."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from calc.scenario import Scenario, as_scenario

if TYPE_CHECKING:
    from calc.serving.result import InferenceResult
    from calc.training.result import TrainingResult


def estimate(scenario: Scenario | Mapping[str, Any]) -> "TrainingResult | InferenceResult":
    """Will it fit, how long will it take and what will it cost? Raises `InputError` for bad input."""
    checked = as_scenario(scenario)
    if checked.kind == "inference":
        from calc.serving.estimate import estimate_inference

        return estimate_inference(checked)
    from calc.training.estimate import estimate_training

    return estimate_training(checked)
