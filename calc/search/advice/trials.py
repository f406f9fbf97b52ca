"""Estimates candidates, once each, within a budget of time and work."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from calc.errors import InputError, UnavailableError
from calc.estimation import estimate
from calc.hardware.gpus import find_gpu
from calc.job.resolving import host_ram_bytes
from calc.profiles import NeedsTrace, traces_forbidden
from calc.scenario import Scenario
from calc.search.advice.space import Changes, Effect
from calc.training.result import PRICED_TOKENS

SERVED_TOKENS = 10**6  # what a deployment's time and cost are for


@dataclass(frozen=True)
class Caps:
    estimates: int = 2500
    traces: int = 128
    seconds: float = 60  # no trace starts after this; the worker caps each one


class OutOfBudget(Exception):
    pass


@dataclass(eq=False)
class Trial:
    """The allocator is slow beside a search, so until it is `settled` a trial goes by its tensors alone."""

    changes: Changes
    effect: Effect
    result: Any  # for what is modelled: without the scenario's `unmodelled`
    seconds: float  # inf where unknown
    usd: float
    short_bytes: int  # what the card lacks for `fits`; below 0, what it has to spare
    host_short_bytes: int
    fits: bool
    settled: bool

    @property
    def lack(self) -> int:
        return max(self.short_bytes, 0) + self.host_short_bytes

    def settle(self) -> None:
        self.fits, self.settled = self.result.verdict == "fits", True
        if not self.fits:
            self.short_bytes = self.result.needed_bytes - self._capacity

    def with_exact_lack(self) -> "Trial":
        return replace(self, short_bytes=self.result.needed_bytes - self._capacity)

    @property
    def _capacity(self) -> int:
        return find_gpu(self.result.scenario.gpu).memory_bytes

    @classmethod
    def of(cls, changes: Changes, effect: Effect, result: Any) -> "Trial":
        scenario = result.scenario
        if scenario.kind == "training":
            tokens, rate = scenario.tokens or PRICED_TOKENS, result.tokens_per_second
        else:
            tokens, rate = SERVED_TOKENS, result.batch_tokens_per_second.expected * result.replicas
        seconds = tokens / rate if rate else inf
        price = scenario.usd_per_gpu_hour
        gpus = result._billed_gpus if scenario.kind == "training" else scenario.gpus
        usd = inf if price is None or not rate else seconds / 3600 * price * gpus
        is_training = scenario.kind == "training"
        host_bytes = result.host.needed_bytes if is_training else result.host_bytes
        host_short = int(max(0, host_bytes - host_ram_bytes(scenario)))
        short = (result.memory.fit.hopeful_bytes if is_training else result.needed_bytes) - find_gpu(
            scenario.gpu
        ).memory_bytes
        if not is_training:
            return cls(changes, effect, result, seconds, usd, short, host_short, result.verdict == "fits", True)
        may_fit = short <= 0 and result.host.verdict == "fits" and not result.refusals
        return cls(changes, effect, result, seconds, usd, short, host_short, may_fit, not may_fit)


class Trials:
    def __init__(self, base: Scenario, caps: Caps, before_trace: Callable[[], None]) -> None:
        self._base, self._caps, self._before_trace = base.model_copy(update={"unmodelled": ()}), caps, before_trace
        self._known: dict[str, Trial | None] = {}
        self._untraced: set[str] = set()
        self._deadline = time.monotonic() + caps.seconds
        self.may_trace = False
        self.traces = 0
        self.gave_up = False  # a candidate went unjudged for want of a trace
        self.trouble: str | None = None  # why the worker gave no more traces

    @property
    def all(self) -> list[Trial]:
        return [trial for trial in self._known.values() if trial]

    @property
    def untraced(self) -> int:
        return len(self._untraced)

    def run(self, changes: Changes, effect: Effect) -> Trial | None:
        """None where the engine refuses the combination, or it needs a trace that can't be had now."""
        key = repr(sorted(changes.items()))
        if key in self._known:
            return self._known[key]
        if key in self._untraced and not self._can_trace:
            self.gave_up = self.may_trace
            return None
        # Known profiles answer in a millisecond, so they get a little longer than traces do.
        if len(self._known) >= self._caps.estimates or time.monotonic() > self._deadline + 5:
            raise OutOfBudget
        try:
            result = self._estimate(self._base.model_copy(update=changes))
            self._known[key] = Trial.of(changes, effect, result)
        except (NeedsTrace, UnavailableError) as error:
            self.trouble = str(error) if isinstance(error, UnavailableError) else self.trouble
            self._untraced.add(key)
            self.gave_up = self.may_trace or bool(self.trouble)
            return None
        except InputError:
            self._known[key] = None
        self._untraced.discard(key)
        return self._known[key]

    @property
    def _can_trace(self) -> bool:
        in_budget = self.traces < self._caps.traces and time.monotonic() < self._deadline
        return self.may_trace and in_budget and not self.trouble

    def _estimate(self, scenario: Scenario) -> Any:
        try:
            with traces_forbidden():
                return estimate(scenario)
        except NeedsTrace:
            if not self._can_trace:
                raise
        self._before_trace()
        self.traces += 1
        return estimate(scenario)
