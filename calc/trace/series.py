"""Traces many profiles of one model, at about half the cost of tracing each on its own."""

from dataclasses import replace
from typing import Any

from calc.profiles.format import Term
from calc.profiles.graph import Graph, Regime
from calc.trace.profiling import finished, folded_trace, profile_of, shapes_of
from calc.trace.trainee import Trainee, prepare

# `prepare` reads none of these: they take effect while a step is recorded.
_OF_THE_STEP = ("autocast", "kernels", "loss", "fused_kernels", "expand_kv")


class ProfileSeries:
    """A model is set up once for the graphs that share its weights.

    A second trace only shows that each size was read right. So one is enough where every size was also in a profile
    on which two traces agreed.
    """

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._trainees: dict[Graph, Trainee] = {}
        self._confirmed: set[Term] = set()

    def profile(self, graph: Graph, regime: Regime) -> dict[str, Any]:
        setup = graph._replace(**{name: Graph._field_defaults[name] for name in _OF_THE_STEP})
        has_run = setup in self._trainees  # a model's first call makes constants that no later one does
        if not has_run:
            self._trainees[setup] = prepare(self._config, graph)
        trainee = replace(self._trainees[setup], graph=graph)
        if has_run:
            folded, recording = folded_trace(trainee, shapes_of(trainee, regime)[:2][-1])
            if _sizes(folded) <= self._confirmed:
                return finished(folded, trainee, recording, exact=True)
        profile = profile_of(trainee, regime)
        if profile["exact"]:
            self._confirmed |= _sizes(profile)
        return profile


def _sizes(profile: dict[str, Any]) -> set[Term]:
    return {tuple(profile["terms"][term]) for term, *_ in profile["tensors"]}
