"""The CP-SAT model. It runs in a process of its own: `python -m calc.fleet.cpsat` answers JSON lines."""

import json
import os
import sys
from collections import defaultdict
from functools import partial
from typing import Any

from ortools.sat.python import cp_model

from calc.fleet.problem import FOREVER, Problem, Slot, Slots, Starts

SEED = 1
_LARGEST_WEIGHT = 2**40
_LARGEST_SUM = 2**61  # that the solver's integers hold, with room for its own arithmetic


class _Choice:
    """One job's variables. A job that is left out has no mode, and sits at its first start with no length."""

    def __init__(self, model: cp_model.CpModel, problem: Problem, index: int, horizon: int) -> None:
        self.job = job = problem.jobs[index]
        self.first, self.modes = problem.possible[index]
        self.placed = model.new_bool_var("")
        self.chosen = [model.new_bool_var("") for _ in self.modes]
        model.add_exactly_one([*self.chosen, ~self.placed])
        if job.required:
            model.add(self.placed == 1)
        last = min(job.latest, horizon)
        self.start = model.new_int_var(self.first, last, "")
        model.add(self.start == self.first).only_enforce_if(~self.placed)
        self.gpus, self.ram = self._by_mode(model, "gpus"), self._by_mode(model, "ram")
        if job.until is None:
            self.length, self.end = self._by_mode(model, "minutes"), model.new_int_var(self.first, last, "")
            self.ready = self.end
        else:
            self.length, self.end = model.new_int_var(1, job.until, ""), model.new_constant(job.until)
            self.ready = self.start
        model.add(self.start + self.length == self.end)
        self.on: dict[tuple[int, int], Any] = {}  # by pool and node
        self.past_end: tuple[Any, Any] | None = None  # a job's minutes past the plan's end, and their owning
        if job.until is None and last > job.plan_end and any(mode.owning for mode in self.modes):
            self._add_past_end(model)

    def _add_past_end(self, model: cp_model.CpModel) -> None:
        """The second term of `charge`, as constraints."""
        longest = max(mode.minutes for mode in self.modes)
        most = max(mode.owning * mode.minutes for mode in self.modes)
        self.past_end = minutes, owning = model.new_int_var(0, longest, ""), model.new_int_var(0, most, "")
        for mode, chosen in zip(self.modes, self.chosen, strict=True):
            if mode.owning:
                model.add(owning >= mode.owning * minutes).only_enforce_if(chosen)
        self._is_all_past = model.new_bool_var("")
        model.add(minutes >= self.length).only_enforce_if(self._is_all_past)
        model.add(minutes >= self.end - self.job.plan_end).only_enforce_if(~self._is_all_past)

    def cost(self, priced_from: int) -> Any:
        job = self.job if self.job.until else self.job._replace(plan_end=FOREVER)
        prices = [job.price(mode, priced_from) for mode in self.modes]
        return cp_model.LinearExpr.weighted_sum(self.chosen, prices) + (self.past_end[1] if self.past_end else 0)

    def _by_mode(self, model: cp_model.CpModel, name: str) -> Any:
        values = [getattr(mode, name) for mode in self.modes]
        variable = model.new_int_var_from_domain(cp_model.Domain.from_values([0, *values]), "")
        model.add(variable == cp_model.LinearExpr.weighted_sum(self.chosen, values))
        return variable

    def hints(self, slot: Slot | None) -> list[tuple[Any, int]]:
        start = slot.start if slot else self.first
        end = self.job.until or (slot.end if slot else start)
        found = [(self.placed, int(bool(slot))), (self.start, start), (self.length, end - start)]
        found += [(self.gpus, slot.mode.gpus if slot else 0), (self.ram, slot.mode.ram if slot else 0)]
        found += [] if self.job.until else [(self.end, end)]
        found += [(on, int(bool(slot and slot.mode == mode))) for on, mode in zip(self.chosen, self.modes, strict=True)]
        if self.past_end:
            minutes = max(0, end - max(start, self.job.plan_end))
            found += zip(self.past_end, (minutes, slot.mode.owning * minutes if slot else 0), strict=True)
            found.append((self._is_all_past, int(start >= self.job.plan_end)))
        used = {(slot.mode.pool, node) for node in slot.nodes} if slot else set()
        return found + [(on, int(place in used)) for place, on in self.on.items()]

    def slot(self, solver: cp_model.CpSolver) -> Slot | None:
        for mode, chosen in zip(self.modes, self.chosen, strict=True):
            if solver.boolean_value(chosen):
                nodes = tuple(node for (_, node), on in self.on.items() if solver.boolean_value(on))
                return Slot(mode, solver.value(self.start), solver.value(self.end), nodes)
        return None


class _Model:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.model = problem, cp_model.CpModel()
        self.horizon = _horizon(problem)
        self.choices = {
            index: _Choice(self.model, problem, index, self.horizon)
            for index, (_, modes) in enumerate(problem.possible)
            if modes
        }
        self._add_nodes()
        self.finish = self.model.new_int_var(problem.last_finish, max(self.horizon, problem.last_finish), "")
        for choice in self.choices.values():
            if choice.job.until is None:
                self.model.add(self.finish >= choice.end).only_enforce_if(choice.placed)
            for earlier in (self.choices[index] for index in choice.job.after):
                self.model.add_implication(choice.placed, earlier.placed)
                self.model.add(choice.start >= earlier.end).only_enforce_if(choice.placed)

    def _add_nodes(self) -> None:
        model, pools = self.model, self.problem.pools
        uses: dict[tuple[int, int], list[tuple[Any, Any, Any]]] = defaultdict(list)
        for choice in self.choices.values():
            for pool in sorted({mode.pool for mode in choice.modes}):
                here = {(pool, node): model.new_bool_var("") for node in range(pools[pool].nodes)}
                wanted = [
                    mode.nodes * on for mode, on in zip(choice.modes, choice.chosen, strict=True) if mode.pool == pool
                ]
                model.add(sum(here.values()) == sum(wanted))
                choice.on |= here
                for place, on in here.items():
                    interval = model.new_optional_interval_var(choice.start, choice.length, choice.end, on, "")
                    uses[place].append((interval, choice.gpus, choice.ram))
        for slot in self.problem.taken:
            interval = model.new_fixed_size_interval_var(slot.start, slot.end - slot.start, "")
            for node in slot.nodes:
                uses[slot.mode.pool, node].append((interval, slot.mode.gpus, slot.mode.ram))
        modes = [mode for choice in self.choices.values() for mode in choice.modes]
        modes += [slot.mode for slot in self.problem.taken]
        # RAM can run out first only where some job takes more than its GPUs' share of it.
        short_of_ram = {m.pool for m in modes if m.ram * pools[m.pool].gpus > m.gpus * pools[m.pool].ram}
        for (pool, _), listed in uses.items():
            intervals, gpus, ram = zip(*listed, strict=True)
            model.add_cumulative(intervals, gpus, pools[pool].gpus)
            if pool in short_of_ram:
                model.add_cumulative(intervals, ram, pools[pool].ram)

    def stages(self, starts: Starts) -> list[tuple[Any, int]]:
        """Each stage's expression, and how much of the score is settled once it is done."""
        problem, choices = self.problem, self.choices
        stages: list[tuple[Any, int]] = []
        left_out: Any = 0
        weight = 1
        for done, priority in enumerate(problem.priorities, 1):  # as many priorities at once as the integers hold
            level = [1 - choice.placed for choice in choices.values() if choice.job.priority == priority]
            left_out, weight = left_out * (len(level) + 1) + sum(level), weight * (len(level) + 1)
            if weight > _LARGEST_WEIGHT or done == len(problem.priorities):
                stages.append((left_out, done))
                left_out, weight = 0, 1
        goals = {
            "finish": self.finish,
            "cost": sum(choice.cost(starts.get(index, choice.first)) for index, choice in choices.items()),
            "waiting": sum(problem.weights[i] * (c.ready - c.first + c.first * c.placed) for i, c in choices.items()),
        }
        return stages + [(goals[goal], done) for done, goal in enumerate(problem.goals, len(problem.priorities) + 1)]

    def hint(self, slots: Slots) -> None:
        self.model.clear_hints()
        self.model.add_hint(self.finish, self.problem.value("finish", slots))
        for index, choice in self.choices.items():
            for variable, value in choice.hints(slots[index]):
                self.model.add_hint(variable, value)

    def hold(self, expression: Any, slots: Slots) -> None:
        """Later stages may not make this one worse than it is in `slots`."""
        if isinstance(expression, int):
            return
        values = {variable.index: value for i, c in self.choices.items() for variable, value in c.hints(slots[i])}
        values[self.finish.index] = self.problem.value("finish", slots)
        flat = cp_model.FlatIntExpr(expression)
        terms = zip(flat.vars, flat.coeffs, strict=True)
        self.model.add(expression <= flat.offset + sum(values[term.index] * weight for term, weight in terms))


def _horizon(problem: Problem) -> int:
    """No job need wait longer than it takes to run all the others first."""
    dates = [time for job in problem.jobs for time in (job.earliest, job.until or 0)]
    dates += [slot.end for slot in problem.taken]
    limit = max((job.latest for job in problem.jobs), default=0)
    longest = sum(max((mode.minutes for mode in modes), default=0) for _, modes in problem.possible)
    return max((time for time in dates if time <= limit), default=0) + longest


def _overflows(problem: Problem) -> bool:
    """It takes bills of billions of dollars."""
    total = 0
    for job, (_, modes) in zip(problem.jobs, problem.possible, strict=True):
        longest = max((mode.minutes or job.billed_until for mode in modes), default=0)
        total += sum((mode.rate + mode.owning) * longest for mode in modes)
    return total > _LARGEST_SUM


def improve(problem: Problem, slots: Slots, work: float) -> tuple[Slots, bool]:
    """A schedule no worse than `slots`, and whether it is proven best in priorities and in the objective.

    Services are priced from the starts that they have in `slots`. `work` is in CP-SAT's deterministic time, which
    unlike a clock gives the same answer on every machine.
    """
    if _overflows(problem):
        return slots, False
    built, proven, starts = _Model(problem), True, problem.starts_in(slots)
    score, bound = partial(problem.score, starts=starts), problem.bound_from(starts)
    for expression, settled in built.stages(starts):
        if score(slots)[:settled] != bound[:settled]:
            built.model.minimize(expression)
            built.hint(slots)
            solver = _solver(work if settled <= problem.decisive else work / 4)
            status = solver.solve(built.model)
            if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
                found = [built.choices[i].slot(solver) if i in built.choices else None for i in range(len(slots))]
                slots = min(slots, found, key=score)
            proven &= status == cp_model.OPTIMAL or settled > problem.decisive
        built.hold(expression, slots)
    return slots, proven


def _solver(work: float) -> cp_model.CpSolver:
    solver = cp_model.CpSolver()
    parameters = solver.parameters
    parameters.num_workers, parameters.random_seed = 1, SEED
    parameters.max_deterministic_time = work
    parameters.absolute_gap_limit = 0
    # Probing and the LP use up the work limit: without them, twice as many benchmark plans are proven best.
    parameters.cp_model_probing_level = parameters.linearization_level = 0
    return solver


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(5)  # cached answers come first on a shared core
    print("{}", flush=True)
    for line in sys.stdin:
        arguments = json.loads(line)["arguments"]
        slots: Slots = [slot and Slot.from_json(slot) for slot in arguments["slots"]]
        value = improve(Problem.from_json(arguments["problem"]), slots, arguments["work"])
        print(json.dumps({"value": value}), flush=True)


if __name__ == "__main__":
    main()
