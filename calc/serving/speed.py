"""Speeds with the context full and no traffic: for one user, and for a batch that starts together."""

from calc.serving.deployment import Deployment, Spill
from calc.serving.engines import engine_of
from calc.serving.result import Estimate
from calc.serving.steps import Steps, peak_flops


class FullContext:
    def __init__(self, deployment: Deployment, spill: Spill) -> None:
        engine, context = engine_of(deployment), deployment.length
        gpu, scheduling = engine.pace_card(deployment), engine.scheduling(deployment)
        self.job, self._has_flops = deployment, bool(peak_flops(deployment, gpu))
        self._lanes = deployment.stages if scheduling and scheduling.overlaps_stages else 1
        self._steps = [
            Steps(deployment, gpu, scheduling, spill, case, held=context, reach=context / 2, longest=context)
            for case in engine.cases
        ]

    def decode_rate(self, sequences: int) -> Estimate:
        """Tokens a second over all the sequences of one replica."""
        if self.job.scenario.output_tokens == 0:
            return Estimate(0.0, 0.0, 0.0)
        together = -(-sequences // self._lanes) * (self.job.joined if sequences > 1 else 1)
        return Estimate(*(sequences / steps.seconds(together, 0) for steps in reversed(self._steps)))

    def first_token_seconds(self, sequences: int) -> Estimate | None:
        """Until the last of `sequences` prompts that arrive together, each filling the context, has been read."""
        tokens = sequences * self.job.length * (self.job.joined if sequences > 1 else 1)
        return Estimate(*(steps.seconds(0, tokens) for steps in self._steps)) if self._has_flops else None
