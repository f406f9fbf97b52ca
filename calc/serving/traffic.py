"""A deployment under traffic: its steps and its scheduler put together, for every replica."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil, floor, inf, sqrt
from typing import Any

from calc.errors import InputError
from calc.serving.deployment import Deployment, Spill
from calc.serving.engines import concurrency_at, engine_of, is_measured
from calc.serving.result import Estimate, Traffic
from calc.serving.scheduler import ROUNDS, Point, Scheduler
from calc.serving.steps import Case, Steps, peak_flops

HOURS_PER_MONTH = 730
_REPEAT_SPREAD = 1.1  # repeats of one run differ by about this much
_MOST_SCALE = 30  # a measured point may be this many times off ours


class Service:
    """Rates and clients are for one replica, but in `traffic`.

    Joined replicas are one scheduler. A pipeline is one for each stage: each takes its part of the batch through all
    the stages, while the others use the stages that it has left.
    """

    def __init__(self, deployment: Deployment, spill: Spill) -> None:
        self.deployment, self.scenario, self._spill = deployment, deployment.scenario, spill
        self._engine = engine_of(deployment)
        self._gpu, scheduling = self._engine.pace_card(deployment), self._engine.scheduling(deployment)
        assert scheduling and self.scenario.input_tokens and self.scenario.output_tokens is not None
        if not peak_flops(deployment, self._gpu):
            raise InputError(f"No arithmetic rate is on record for the {self._gpu.name}. Give the GPU's half_tflops.")
        self._scheduling, self._prompt, self.answer = (
            scheduling,
            self.scenario.input_tokens,
            self.scenario.output_tokens,
        )
        self._held = self._prompt + self.answer // 2  # no room is reserved for an answer, and the mean one is half done
        in_cache = concurrency_at(deployment, self._held) if self._engine.pooled else scheduling.most_sequences
        self.slots = max(min(scheduling.most_sequences, floor(in_cache)), 1)
        self.cache_is_the_limit = in_cache < scheduling.most_sequences
        self.replicas = self.scenario.gpus // (deployment.ranks * deployment.stages)
        self._lanes = min(deployment.stages, self.slots) if scheduling.overlaps_stages else 1

    def scheduler(self, case: Case, decode_scale: float = 1, prompt_scale: float = 1) -> Scheduler:
        scheduling, joined = self._scheduling, self.deployment.joined
        cached = 0 if self.deployment.is_encoder else self._prompt * self.scenario.prefix_hit_rate
        prompt = max(self._prompt - cached, 1)
        reach = self._prompt if self.deployment.is_encoder else cached + prompt / 2
        sizes: dict[str, Any] = {"held": self._held, "reach": reach, "longest": prompt}
        ours = Steps(self.deployment, self._gpu, scheduling, self._spill, case, **sizes).seconds

        def scaled(decodes: float, tokens: float) -> float:
            plain = ours(decodes, 0) * min(decodes, 1)
            return decode_scale * plain + prompt_scale * (ours(decodes, tokens) - plain)

        # One replica reads a prompt, so where they are joined its chunks are taken as one step.
        budget = max(scheduling.budget, prompt) * joined if joined > 1 else scheduling.budget
        return Scheduler(
            ours if decode_scale == prompt_scale == 1 else scaled,
            prompt,
            max(self.answer - 1, 0),
            budget,
            min(self.slots * joined / self._lanes, budget),
            scheduling.mixes,
            case.rates.request_seconds * case.slowdown * prompt_scale,
        )

    def point(self, scheduler: Scheduler, rate: float | None, clients: float, rounds: float = ROUNDS) -> Point:
        """Under arrivals at `rate`, or else under `clients`."""
        joined = self.deployment.joined
        lanes = self._lanes if rate else min(self._lanes, clients * joined)
        found = (
            scheduler.at_rate(rate * joined / lanes)
            if rate
            else scheduler.with_clients(clients * joined / lanes, rounds)
        )
        return replace(found, requests_per_second=found.requests_per_second * lanes / joined)

    def capacity(self, scheduler: Scheduler) -> float:
        return scheduler.capacity * self._lanes / self.deployment.joined

    @property
    def own_load(self) -> tuple[float | None, int]:
        rate = self.scenario.requests_per_second
        return rate and rate / self.replicas, self.scenario.batch

    @property
    def measured_load(self) -> tuple[float | None, int]:
        return self.scenario.measured_requests_per_second, self.scenario.measured_batch or 1

    @cached_property
    def scales(self) -> tuple[float, float]:
        """Of decoding and of reading prompts, with which we give the measured point."""
        token, first = self.scenario.measured_token_seconds, self.scenario.measured_first_token_seconds

        def at(decode: float, prompt: float) -> Point:
            return self.point(self.scheduler(self._engine.cases[1], decode, prompt), *self.measured_load)

        if not first:
            return (scale := _scale(lambda both: at(both, both).token_seconds, token) if token else 1), scale

        def decode_for(prompt: float) -> float:
            return _scale(lambda decode: at(decode, prompt).token_seconds, token) if token else 1

        prompt = _scale(lambda prompt: at(decode_for(prompt), prompt).first_token_seconds, first)
        return decode_for(prompt), prompt

    @cached_property
    def expected(self) -> Scheduler:
        return self.scheduler(self._engine.cases[1], *self.scales)

    @cached_property
    def cases(self) -> tuple[Scheduler, Scheduler, Scheduler]:
        """At best, expected, and at worst."""
        best, middle, worst = self._engine.cases
        if self.scenario.measured_token_seconds or (is_measured(self.scenario) and self.answer < 2):
            best, worst = replace(middle, slowdown=1 / _REPEAT_SPREAD), replace(middle, slowdown=_REPEAT_SPREAD)
        return self.scheduler(best, *self.scales), self.expected, self.scheduler(worst, *self.scales)

    @cached_property
    def points(self) -> list[Point]:
        return [self.point(scheduler, *self.own_load) for scheduler in self.cases]

    def misses(self, point: Point) -> list[str]:
        """The fields whose demand is not met. Clients that queue are still served."""
        scenario = self.scenario
        first, rate = scenario.max_first_token_seconds, scenario.min_tokens_per_second
        missed = {
            "requests_per_second": scenario.requests_per_second and point.saturated,
            "max_first_token_seconds": first and point.first_token_p95_seconds > first,
            "min_tokens_per_second": rate and point.token_seconds * rate > 1,
        }
        return [name for name, is_missed in missed.items() if is_missed]

    def fewest_replicas(self, counts: Sequence[int], clients: int) -> int | None:
        """The first of these rising counts that serves the scenario's rate, or else `clients`, within its targets."""
        rate = self.scenario.requests_per_second
        least = rate / self.capacity(self.expected) if rate else 0

        def serves(replicas: int) -> bool:
            return not self.misses(self.point(self.expected, rate and rate / replicas, ceil(clients / replicas)))

        counts = counts[bisect_right(counts, least) :]
        if not counts or serves(counts[0]):  # the usual case, where only the rate binds
            return next(iter(counts), None)
        return counts[bisect_left(counts, True, 1, len(counts) - 1, key=serves)] if serves(counts[-1]) else None

    @cached_property
    def traffic(self) -> Traffic:
        scenario, points = self.scenario, self.points

        if not scenario.requests_per_second:
            # At best the opening burst is long past. At worst answers of one length keep the clients in step.
            ends = ((self.cases[0], inf), (self.cases[2], 1))
            points = [*points, *(self.point(case, None, scenario.batch, rounds) for case, rounds in ends)]

        def ranged(figure: Callable[[Point], float]) -> Estimate:
            values = [figure(point) for point in points]
            return Estimate(min(values), values[1], max(values))

        hourly = None if scenario.usd_per_gpu_hour is None else scenario.usd_per_gpu_hour * scenario.gpus
        paid_for = self.replicas * (self.answer or self._prompt) * 3600 / 1e6
        return Traffic(
            output_tokens_per_second=ranged(lambda point: point.requests_per_second * self.replicas * self.answer),
            token_seconds=ranged(lambda point: point.token_seconds),
            first_token_seconds=ranged(lambda point: point.first_token_seconds),
            first_token_p95_seconds=ranged(lambda point: point.first_token_p95_seconds),
            usd_per_million_tokens=None
            if hourly is None
            else ranged(lambda point: hourly / (point.requests_per_second * paid_for)),
            requests_per_second=points[1].requests_per_second * self.replicas,
            max_requests_per_second=self.capacity(self.expected) * self.replicas,
            usd_per_month=None if hourly is None else hourly * HOURS_PER_MONTH,
            saturated=points[1].saturated,
            meets_targets=not self.misses(points[1]),
        )


def _scale(figure: Callable[[float], float], measured: float) -> float:
    """Where the rising `figure` is the measured one, or the nearest that it comes."""
    low, high = 1 / _MOST_SCALE, float(_MOST_SCALE)
    for _ in range(14):
        middle = sqrt(low * high)
        low, high = (middle, high) if figure(middle) < measured else (low, middle)
    return low
