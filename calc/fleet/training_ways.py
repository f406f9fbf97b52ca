"""A training job's ways: for each number of GPUs, the plainest sharding that fits, or the best mesh."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from math import ceil
from typing import Any

from calc.configs.comparing import resolve
from calc.errors import InputError, UnavailableError
from calc.estimation import estimate
from calc.fleet.defaults import SAVINGS
from calc.fleet.estimating import Outcome, ScenarioSizer
from calc.fleet.format import Pool
from calc.fleet.problem import FOREVER
from calc.fleet.savings import TrainingSavings
from calc.fleet.ways import Fields, Way, Ways, powers_of_two
from calc.job.frameworks import FRAMEWORKS
from calc.job.mesh import split_gpus
from calc.profiles import NeedsTrace, traces_forbidden
from calc.scenario import Scenario
from calc.search.layouts import LONG_SEQUENCE, ladders

Attempt = Callable[[Fields], tuple[Way | None, Outcome]]

# From the plainest to the most sparing. Layouts in one rung are all tried, and the fastest that fits is kept.
_ONE_GPU = ((("none", "none"),), (("zero2", "optimizer"),), (("zero3", "all"),))
_SPARING = ((("zero3", "none"),), (("zero3", "optimizer"),), (("zero3", "all"),))
_FULL = ((("ddp", "none"), ("fsdp2", "none")), *_SPARING)
_ADAPTERS = ((("ddp", "none"),), (("fsdp2", "none"),), *_SPARING)  # few gradients to reduce: nothing beats DDP


_EVERY_COUNT_TO = 16  # nodes; past it, four counts to each doubling
# What each framework offers, for a workload that sets its sharding.
_OFFLOADS = {
    **dict.fromkeys(("none", "zero3"), ("none", "optimizer", "all")),
    **dict.fromkeys(("zero1", "zero2"), ("none", "optimizer")),
    **dict.fromkeys(("fsdp1", "fsdp2"), ("none", "all")),
    "ddp": ("none",),
}
_MESHES_COMPARED = 3  # that fit, on one number of GPUs; the search gives the likeliest first
_NEVER_CHANGED = frozenset({"micro_batch"})
_MOST_SPEEDUP = 2  # that savings are tried for. Recomputing is a quarter of a step, and fused kernels save less.
UNLOCKED = {"sharding", "offload", "micro_batch", *SAVINGS}


class TrainingSizer(ScenarioSizer):
    def unlocked(self) -> "TrainingSizer | None":
        given = self._given.to_dict()
        if given.keys().isdisjoint(UNLOCKED):
            return None
        scenario = Scenario(**{name: value for name, value in given.items() if name not in UNLOCKED})
        sizer = TrainingSizer(self._plan, self._workload.model_copy(update={"scenario": scenario}), self._deadline)
        sizer.try_savings(FOREVER)
        return sizer

    def _fill(self, ways: Ways, pool: Pool, most_nodes: int, card: Fields) -> None:
        self._too_small: set[object] = set()  # settings that more GPUs could not hold either
        # The greatest came nearest to fitting.
        self._obstacles: list[tuple[bool, bool, int, int, str | Callable[[], str]]] = []
        given, attempt = self._given, partial(self._attempt, pool=pool, most_nodes=most_nodes)
        is_split = split_gpus(given) * given.expert_parallel > 1
        needs_mesh = is_split or FRAMEWORKS[given.framework].has_own_model
        for gpus in sorted(self._counts(pool, most_nodes), reverse=True):
            if not (nodes := self._nodes_for(gpus, pool, most_nodes)):
                continue
            hardware = card | {"gpus": gpus, "nodes": nodes}
            fitting = [] if needs_mesh else self._unsplit(hardware, attempt)
            is_cramped = all(way.fields["offload"] != "none" for way in fitting)
            may_split = needs_mesh or (is_cramped and gpus > 1 and given.seq_len >= LONG_SEQUENCE)
            if may_split:
                fitting += self._split(hardware, attempt, _NEVER_CHANGED | SAVINGS)
            way = _fastest(fitting)
            if self._wants_savings(way):
                way = _fastest([way, *self._with_savings(hardware, attempt, way, may_split)])
            if way:
                ways.found.append(way)
        ways.obstacle = max(self._obstacles)[-1] if self._obstacles else ways.obstacle

    def _unsplit(self, hardware: Fields, attempt: Attempt) -> list[Way]:
        """Those of the first rung that has any."""
        batched = self._with_global_batch(hardware)
        for rung in self._rungs(hardware["gpus"]) if batched else ():
            layouts = ({"sharding": sharding, "offload": offload} for sharding, offload in rung)
            if fitting := [way for own in layouts if (way := self._unless_too_small(attempt, batched | own))]:
                return fitting
        return []

    def _with_global_batch(self, hardware: Fields) -> Fields:
        """Empty where these GPUs can't give it."""
        if not (total := self._workload.global_batch):
            return hardware
        sequences = max(1, hardware["gpus"] // split_gpus(self._given)) * self._given.micro_batch
        if total % sequences:
            why = f"A global batch of {total:,} can't be cut into microbatches for these GPUs."
            self._refuse(hardware["gpus"], why)
            return {}
        return hardware | {"grad_accum": total // sequences}

    def _unless_too_small(self, attempt: Attempt, fields: Fields) -> Way | None:
        settings = repr({name: value for name, value in fields.items() if name not in ("gpus", "nodes")})
        if fields["gpus"] > 1 and settings in self._too_small:
            return None
        way, trial = attempt(fields)
        if trial.verdict == "oom" and not self._get("host_ram_gib") and not self._workload.global_batch:
            self._too_small.add(settings)
        return way

    def _wants_savings(self, plain: Way | None) -> bool:
        if self._window is None or plain is None:
            return self._window is not None
        offloads = plain.fields["offload"] != "none"  # which savings may spare it
        return plain.minutes > self._window and (offloads or plain.minutes <= _MOST_SPEEDUP * self._window)

    def _with_savings(self, hardware: Fields, attempt: Attempt, plain: Way | None, may_split: bool) -> list[Way]:
        """A plan that can be made without these is not failed for want of their traces."""

        def guarded(fields: Fields) -> tuple[Way | None, Outcome]:
            try:
                with traces_forbidden() if self.trouble else nullcontext():
                    return attempt(fields)
            except UnavailableError as error:
                self.trouble = self.trouble or str(error)
            except NeedsTrace:
                self.trouble = self.trouble or "They need a trace."
            return None, Outcome("refused", self.trouble)

        found: list[Way | None] = list(self._split(hardware, guarded, _NEVER_CHANGED) if may_split else ())
        with suppress(InputError):  # the job's own settings are refused, and its obstacle says so
            if batched := self._with_global_batch(hardware):
                savings = TrainingSavings(self._given, batched, partial(self._unless_too_small, guarded))
                found.append(savings.fastest(plain))
        return [replace(way, savings=self._savings_in(way.fields)) for way in found if way]

    def _savings_in(self, fields: Fields) -> Fields:
        chosen = {name: value for name, value in fields.items() if name in SAVINGS}
        return {name: value for name, value in chosen.items() if value != getattr(self._given, name)}

    def _split(self, hardware: Fields, attempt: Attempt, kept: frozenset[str]) -> list[Way]:
        """The advisor's meshes, each with the fastest settings that fit. `kept` stay, beside those that are given."""
        try:
            run = resolve(self._given.model_copy(update=hardware))
        except UnavailableError:
            raise
        except InputError as error:
            self._refuse(hardware["gpus"], str(error))
            return []
        locked = (kept | self._given.model_fields_set) - {"grad_accum"}
        meshes = list(ladders(run, self._workload.global_batch, locked))
        if not meshes:
            self._refuse(run.gpus, "No mesh of these GPUs suits this model, its settings and batch.")
        ways: list[Way] = []
        for rungs in meshes:
            tried = (attempt(hardware | {"offload": run.offload} | fields)[0] for fields in rungs)
            ways += islice(filter(None, tried), 1)
            if len(ways) == _MESHES_COMPARED:
                break
        return ways

    def _attempt(self, fields: Fields, pool: Pool, most_nodes: int) -> tuple[Way | None, Outcome]:
        trial = self._trial(fields)
        outcome = self._timed_way(fields, trial, pool) if self._accepts(trial) else None
        if isinstance(outcome, Way) and self._given.rollout == "vllm_server":
            outcome = _with_server(outcome, trial, pool, most_nodes)
        if isinstance(outcome, Way):
            return outcome, trial
        why = outcome or partial(self._why_not, trial, fields)
        nearness = trial.verdict != "refused", trial.verdict != "oom", fields["gpus"]
        self._obstacles.append((*nearness, len(self._obstacles), why))
        return None, trial

    def _refuse(self, gpus: int, why: str) -> None:
        self._obstacles.append((False, False, gpus, len(self._obstacles), why))

    def _counts(self, pool: Pool, most_nodes: int) -> set[int]:
        if self._get("gpus"):
            return {self._given.gpus}
        if self._given.sharding == "none" and self._get("sharding") and self._given.nodes == 1:
            return {1}
        if self._given.nodes > 1:
            return {self._given.nodes * pool.gpus_per_node}
        # The same steps in any pool, so that adding nodes never takes a way away.
        steps = {*range(1, _EVERY_COUNT_TO), *(size * k for size in powers_of_two(most_nodes) for k in (4, 5, 6, 7))}
        nodes = {count for count in steps if count <= most_nodes}
        return {*powers_of_two(pool.gpus_per_node), *(count * pool.gpus_per_node for count in nodes)}

    def _rungs(self, gpus: int) -> list[list[tuple[str, str]]]:
        sharding, offload = self._get("sharding"), self._get("offload")
        if sharding:
            return [[(sharding, choice)] for choice in ([offload] if offload else _OFFLOADS[sharding])]
        ladder = _ONE_GPU if gpus == 1 else _FULL if self._given.method == "full" else _ADAPTERS
        return [[layout for layout in rung if offload in (None, layout[1])] for rung in ladder]

    def _timed_way(self, fields: Fields, trial: Outcome, pool: Pool) -> Way | str:
        if not trial.rate or not trial.step_seconds:
            return f"The speed of the {pool.card.name} is not on record. Set measured_step_seconds."
        steps = -(-(self._given.tokens or 0) // round(trial.rate * trial.step_seconds))
        return self._way(fields, trial, pool, self._minutes(steps * trial.step_seconds))


def _fastest(ways: Iterable[Way | None]) -> Way | None:
    return min(filter(None, ways), key=lambda way: way.minutes, default=None)


def _with_server(way: Way, trial: Outcome, pool: Pool, most_nodes: int) -> Way | str:
    """A job whose vLLM has GPUs of its own holds those too: beside it on its one node, or on further nodes."""
    result: Any = estimate(trial.source)  # type: ignore[arg-type]
    gpus = result.rank.server_gpus
    if way.nodes == 1 and way.gpus + gpus <= pool.gpus_per_node:
        return replace(way, gpus_per_node=way.gpus + gpus)
    nodes = way.nodes + ceil(gpus / pool.gpus_per_node)
    if nodes > most_nodes:
        return f"Its vLLM server needs {gpus} more of the pool's GPUs than are left beside training."
    return replace(way, nodes=nodes, gpus_per_node=pool.gpus_per_node)
