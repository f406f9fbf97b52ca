"""A service's way: the split and the replicas that serve its traffic, or its users, on the fewest GPUs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import ceil, floor

from calc.errors import InputError
from calc.fleet.estimating import Outcome, ScenarioSizer
from calc.fleet.format import Pool
from calc.fleet.savings import serving_savings
from calc.fleet.ways import Fields, Way, Ways, powers_of_two
from calc.scenario import MAX_BATCH
from calc.serving.engines import is_measured
from calc.serving.resolving import measured_load

_MOST_STAGES = 16


class ServingSizer(ScenarioSizer):
    def _fill(self, ways: Ways, pool: Pool, most_nodes: int, card: Fields) -> None:
        self._fill_with(ways, pool, most_nodes, card)
        if self._window is not None and not ways.found:
            with suppress(InputError):  # the obstacle says why already
                for saving in serving_savings(self._given, card):
                    leaner = Ways()
                    self._fill_with(leaner, pool, most_nodes, card | saving)
                    ways.found = [replace(way, savings=saving) for way in leaner.found]
                    if ways.found:
                        return

    def _fill_with(self, ways: Ways, pool: Pool, most_nodes: int, card: Fields) -> None:
        obstacles: list[tuple[int, int, str]] = []  # the greatest came nearest to fitting
        for ranks, stages in self._splits(pool, most_nodes):
            if ways.found and ranks * stages >= ways.found[0].gpus:
                break
            split = {} if self._given.max_memory else {"tensor_parallel": ranks, "pipeline_parallel": stages}
            outcome = self._replicated(card | split | measured_load(self._given), ranks * stages, pool, most_nodes)
            if isinstance(outcome, Way):
                ways.found = [min([*ways.found, outcome], key=lambda way: way.gpus)]
            elif outcome:
                obstacles.append((outcome[0], len(obstacles), outcome[1]))
        ways.obstacle = max(obstacles)[-1] if obstacles else ways.obstacle

    def _search(self, pool: Pool, nodes: int) -> Ways:
        if self._given.other_gpus:
            return Ways(obstacle="It names other_gpus, and a pool has cards of one kind.")
        if is_measured(self._given) and not self._get("gpu"):
            return Ways(obstacle="Its measured point is for one kind of GPU. Set gpu too.")
        return super()._search(pool, nodes)

    def _splits(self, pool: Pool, most_nodes: int) -> list[tuple[int, int]]:
        """Tensor parallel stays inside a node, and is preferred to a pipeline of as many GPUs."""
        given, per_node = self._given, pool.gpus_per_node
        if given.max_memory:
            return [(1, max(1, sum(str(device).isdigit() for device in given.max_memory)))]
        if given.tensor_split:
            return [(1, given.tensor_split.count(",") + 1)]
        if is_measured(given):  # the point is for this split alone
            return [(given.tensor_parallel, given.pipeline_parallel)]
        tensor = [given.tensor_parallel] if self._get("tensor_parallel") else {*powers_of_two(per_node), per_node}
        depths = [given.pipeline_parallel] if self._get("pipeline_parallel") else range(1, _MOST_STAGES + 1)
        splits = [(ranks, stages) for ranks in tensor for stages in depths if ranks * stages <= most_nodes * per_node]
        if not self._get("tensor_parallel") and not self._get("pipeline_parallel"):
            splits = [
                (r, s) for r, s in splits if per_node % (r * s) == 0 or r * s % per_node == 0 or r * s == given.gpus
            ]
        return sorted(splits, key=lambda split: (split[0] * split[1], split[1]))

    def _replicated(self, split: Fields, size: int, pool: Pool, most_nodes: int) -> Way | tuple[int, str] | None:
        """The fewest replicas that serve the users; else how near they came, and why they failed."""
        workload, batch = self._workload, self._get("batch")
        users, least_rate = workload.concurrent_users or 1, workload.min_tokens_per_second or 0
        counts = [c for c in self._replica_counts(size, pool, most_nodes) if users <= c * (batch or MAX_BATCH)]
        joined = max(self._given.expert_parallel // split.get("tensor_parallel", 1), 1)
        counts = [count for count in counts if count % joined == 0]
        if not counts:
            return (1, f"{users:,} users at a batch of {batch:,} need more GPUs than it can have.") if batch else None

        def attempt(replicas: int) -> tuple[Fields, Outcome]:
            nodes = self._nodes_for(replicas * size, pool, most_nodes, size)
            fields = split | {"gpus": replicas * size, "nodes": nodes, "batch": batch or ceil(users / replicas)}
            return fields, self._trial(fields)

        fields, trial = attempt(counts[-1])
        if not self._accepts(trial):
            return 3 if trial.too_slow else 2 * (trial.verdict != "refused"), self._why_not(trial, fields)
        if (trial.rate or 0) < least_rate:
            return 3, f"On {fields['gpus']} GPUs each user gets {trial.rate:.3g} tokens a second, not {least_rate:g}."
        # Fewer replicas than their caches allow need no estimate, and the first that is left usually works.
        cached = 0 if self._given.max_sequences else users
        low = next((i for i, count in enumerate(counts) if count * floor(trial.sequences + 1) >= cached), 0)
        high, middle = len(counts) - 1, low
        while low < high:
            _, trial = attempt(counts[middle])
            low, high = (
                (low, middle) if self._accepts(trial) and (trial.rate or 0) >= least_rate else (middle + 1, high)
            )
            middle = (low + high) // 2
        outcome = self._way(*attempt(counts[high]), pool, 0)
        return outcome if isinstance(outcome, Way) else (4, outcome)

    def _replica_counts(self, size: int, pool: Pool, most_nodes: int) -> Iterator[int]:
        per_node = pool.gpus_per_node
        totals = [*range(size, per_node + 1, size), *range(2 * per_node, most_nodes * per_node + 1, per_node)]
        if size > per_node and size % per_node:
            totals = list(range(size, most_nodes * per_node + 1, size))
        elif per_node % size and size < per_node:  # a replica stays inside its node
            totals = [
                *range(size, per_node + 1, size),
                *(n * (per_node - per_node % size) for n in range(2, most_nodes + 1)),
            ]
        for total in [self._given.gpus] if self._get("gpus") else totals:
            if total % size == 0 and self._nodes_for(total, pool, most_nodes, size):
                yield total // size
