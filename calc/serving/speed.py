"""Speeds with the context full and no traffic: for one user, and for a batch that starts together."""

from math import ceil

from calc.serving.job import ServingJob
from calc.serving.memory import Spill
from calc.serving.rates import Estimate
from calc.serving.steps import Steps, peak_flops

NO_RATE = Estimate(0.0, 0.0, 0.0)


class FullContext:
    def __init__(self, job: ServingJob, spill: Spill) -> None:
        gpu, scheduling, length = job.engine.pace_card(job), job.engine.scheduling(job), job.length
        self._job, self._has_flops = job, bool(peak_flops(job, gpu))
        self._lanes = job.stages if scheduling and scheduling.overlaps_stages else 1
        self._steps = [
            Steps(job, gpu, scheduling, spill, case, held=length, reach=length / 2, longest=length)
            for case in job.engine.cases
        ]

    def _replicas_in_step(self, sequences: int) -> int:
        """One user is alone on the server, but a batch is taken to be on each of the joined replicas."""
        return self._job.joined if sequences > 1 else 1

    def decode_rate(self, sequences: int) -> Estimate:
        """Tokens a second over all the sequences of one replica."""
        if self._job.load.output_tokens == 0:
            return NO_RATE
        together = ceil(sequences / self._lanes) * self._replicas_in_step(sequences)
        return Estimate(*(sequences / steps.seconds(together, 0) for steps in reversed(self._steps)))

    def first_token_seconds(self, sequences: int) -> Estimate | None:
        """Until the last of `sequences` prompts that arrive together, each filling the context, has been read."""
        tokens = sequences * self._job.length * self._replicas_in_step(sequences)
        return Estimate(*(steps.seconds(0, tokens) for steps in self._steps)) if self._has_flops else None
