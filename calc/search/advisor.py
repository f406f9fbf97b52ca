"""`calc.advise`: the best ways to make a run fit, or to make it faster."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from calc.errors import InputError, did_you_mean, quoted
from calc.estimation import estimate
from calc.job import unmodelled
from calc.job.resolving import has_usual_host_ram
from calc.scenario import Scenario, as_scenario, field_specs
from calc.search.advice.ranking import RANKS, in_order, worth_showing
from calc.search.advice.result import Advice, Layout, Option, Saving
from calc.search.advice.search import WHOLE_SPACE, Search
from calc.search.advice.serving import ServingSpace
from calc.search.advice.space import Changes, Effect, Rules, Space
from calc.search.advice.training import TrainingSpace
from calc.search.advice.trials import Caps, OutOfBudget, Trial, Trials

if TYPE_CHECKING:
    from calc.configs.reading import Reading

ALLOWANCES = {"lora": "LoRA", "qlora": "QLoRA", "gpu": "GPU type", "gpus": "GPU count", "layout": "Parallel layout"}
CAPS = Caps()
_OWN_TIMINGS = ("measured_step_seconds", "mfu")


def advise(
    scenario: Scenario | Mapping[str, Any],
    *,
    rank: str = "speed",
    lock: str | Iterable[str] = (),
    allow: str | Iterable[str] = (),
) -> Advice:
    """Options that fit, best first: those that leave the result alone, then those that alter it.

    `rank` is speed, cost or changes. `lock` names fields that must stay as they are. `allow` opens up lora, qlora,
    gpu (another type), gpus (another number) and layout (tensor, context, pipeline and expert parallelism).
    With traffic, the options are the deployments that meet its targets, cheapest first.
    """
    return search(as_scenario(scenario), rank, rules_from(lock, allow))


def rules_from(
    lock: str | Iterable[str],
    allow: str | Iterable[str],
    adapt: Callable[[Changes], Changes | None] | None = None,
    reading: "Reading | None" = None,
) -> Rules:
    return Rules(_names(lock, field_specs(), "lock"), _names(allow, ALLOWANCES, "allow"), adapt, reading)


def _names(given: object, known: Iterable[str], argument: str) -> frozenset[str]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given or ""]
    names = {name.strip().lower().replace("-", "_") for item in listed for name in str(item).split(",")} - {""}
    if unknown := min(names - set(known), default=None):
        hint = did_you_mean(unknown, known) or f" Choose from {', '.join(known)}."
        raise InputError(f"{argument}: {quoted(unknown)} is not known.{hint}")
    return frozenset(names)


def search(
    given: Scenario,
    rank: str,
    rules: Rules,
    on_progress: Callable[[Advice], None] | None = None,
    caps: Caps = CAPS,
    whole_space: int = WHOLE_SPACE,
) -> Advice:
    """`on_progress` gets the advice so far before each trace, which is where the time goes."""
    if (rank := str(rank).strip().lower()) not in RANKS:
        raise InputError(f"rank is one of {', '.join(RANKS)}, not {quoted(rank)}.")
    timed = [name for name in _OWN_TIMINGS if getattr(given, name) is not None]
    given = given.model_copy(update=dict.fromkeys(timed))
    current: Any = estimate(given)
    if current.scenario.kind == "inference" and current.scenario.input_tokens:
        from calc.search.advice.deployments import cheapest_deployments  # slow to load, and only for traffic

        return cheapest_deployments(given, current, rules)
    space = _space(given, current, rules)
    savings: list[Saving] = []
    layouts: list[Trial] = []

    def so_far(complete: bool = False) -> Advice:
        while _settle_winners(trials, rules):
            pass
        tried = trials.all
        options = [Option.of(trial, given.unmodelled) for trial in in_order(worth_showing(tried), rank)]
        runnable = [trial for trial in tried if not trial.result.refusals]
        closest = (
            min(runnable, key=lambda trial: (trial.lack, len(trial.changes))) if runnable and not options else None
        )
        notes = tuple(_notes(options, space, timed))
        return Advice(
            options,
            Option.of(closest.with_exact_lack(), given.unmodelled) if closest else None,
            savings,
            current,
            complete,
            notes,
            len(tried),
            trials.traces,
            tuple(Layout.of(trial) for trial in in_order(layouts, rank) if trial.fits),
        )

    trials = Trials(space.base, caps, lambda: on_progress(so_far()) if on_progress else None)
    explorer = Search(space, trials, whole_space)
    stopped = False
    try:
        trials.run({}, Effect.NONE)
        explorer.run()  # on known profiles alone, so that the first options need no wait
        if trials.untraced:
            trials.may_trace = True
            explorer.run()
        while _settle_winners(trials, rules):  # what failed may have been the search's way to better ones
            explorer.run()
        same = (trial for trial in trials.all if trial.fits and trial.effect is Effect.NONE)
        needs_offload = all(trial.changes.get("offload", "none") != "none" for trial in same)
        trials.may_trace = True
        for ladder in space.meshes(needs_offload):
            layouts += islice(
                (trial for changes in ladder if (trial := trials.run(changes, Effect.NONE)) and trial.fits), 1
            )
        for ladder in space.extras():
            if on_progress:
                on_progress(so_far())
            any((trial := trials.run(changes, Effect.NONE)) and trial.fits for changes in ladder)
    except OutOfBudget:
        stopped = True
    with suppress(OutOfBudget):
        savings += _savings(current, explorer.single_changes().values())
    cut_short = stopped or trials.gave_up
    advice = so_far(complete=not cut_short)
    return replace(advice, notes=(_cap_note(trials, caps, stopped), *advice.notes)) if cut_short else advice


def _settle_winners(trials: Trials, rules: Rules) -> bool:
    """Puts what would be shown, and the run as it is, through the allocator. True if one of them failed there."""
    unchanged = [trial for trial in trials.all if not trial.changes]
    unsettled = [trial for trial in (*unchanged, *worth_showing(trials.all)) if not trial.settled]
    for trial in unsettled:
        trial.settle()
    failed = [trial for trial in unsettled if not trial.fits]
    for trial in failed:  # its tensors fit, so fragmentation is the cause
        if trial.result.scenario.allocator == "default" and "allocator" not in rules.locked:
            with suppress(OutOfBudget):
                trials.run(trial.changes | {"allocator": "expandable"}, trial.effect)
    return bool(failed)


def _space(given: Scenario, current: Any, rules: Rules) -> Space:
    if given.kind == "training":
        return TrainingSpace(given, current.scenario, rules)
    modelled = estimate(given.model_copy(update={"unmodelled": ()})) if given.unmodelled else current
    return ServingSpace(given, current, rules, modelled.verdict == "fits")


def _tensor_need(result: Any) -> int:
    """What a change saves is told in tensors, since fragmentation moves with any change."""
    return result.memory.fit.tensor_bytes if result.scenario.kind == "training" else result.needed_bytes


def _savings(current: Any, singles: Iterable[Trial]) -> list[Saving]:
    savings = [
        Saving(
            trial.changes,
            _tensor_need(current) - _tensor_need(trial.result),
            trial.effect > Effect.NONE,
            trial.result,
            current.scenario.unmodelled,
        )
        for trial in dict.fromkeys(singles)
        if trial.changes and not trial.result.refusals
    ]
    return sorted(savings, key=lambda saving: -saving.saved_bytes)


def _cap_note(trials: Trials, caps: Caps, stopped: bool) -> str:
    if trials.trouble:
        return f"Only settings that were traced before were searched. {trials.trouble}"
    limit = f"{caps.estimates:,} estimates" if stopped else f"{caps.traces} traces"
    again = "Lock more settings to narrow it." if stopped else "Traces are kept, so searching again goes further."
    return f"The search stopped at its cap of {limit} or {caps.seconds:g} s, and a better option may exist. {again}"


def _notes(options: list[Option], space: Space, timed: list[str]) -> Iterator[str]:
    now, rules = space.now, space.rules
    changed = {(name, str(value)) for option in options for name, value in option.changes.items()}
    names = {name for name, _ in changed}
    yield from unmodelled.sentences_on(now.unmodelled)
    if "allocator" in names:
        yield "allocator expandable is PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True in the run's environment."
    if timed:
        yield f"{' and '.join(timed)} holds only for the run that was measured, so every time here is predicted."
    if has_usual_host_ram(now) and (not options or any(option.result.host_bytes for option in options)):
        yield "Host RAM is taken to be what machines with these GPUs usually have. Set host_ram_gib to yours."
    if ("quantization", "awq") in changed:
        yield "awq needs a checkpoint that is already quantised. gptq takes about the same memory."
    if (
        "gpus" in names
        and now.kind == "training"
        and now.micro_batch * now.grad_accum * now.gpus < max(option.scenario.gpus for option in options)
    ):
        yield "With more GPUs than sequences in the global batch, the batch has to grow, which alters the result."
    unasked = [name for name in ALLOWANCES if name not in rules.allowed and (now.kind == "training" or "gpu" in name)]
    unasked = [name for name in unasked if name != "layout"]  # it is tried by itself where it could help
    if not options and unasked:
        yield f"Allow more, and something may fit: {', '.join(unasked)}."
