"""The one change to name beside a run that does not fit."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf

from calc.errors import InputError
from calc.estimation import estimate
from calc.hardware.gpus import find_gpu
from calc.results.notes import remedy_of
from calc.scenario import Scenario
from calc.search.advice.result import Advice, Option, describe
from calc.search.advice.space import Effect, Rules
from calc.search.advice.trials import Caps, Trial
from calc.search.advisor import search
from calc.units import GIB, format_bytes

NO_FIX = "No setting, adapter or count of this GPU that we tried makes it fit."
# Nobody asked for this search, so it waits for no trace while it can do without, and then for a few.
_AT_HAND, _A_FEW_TRACES = Caps(traces=0, seconds=2), Caps(traces=4, seconds=10)
_WORTH_MORE_CHANGES = 1.25  # times as long as the fastest option. Our choice: about twice the error of our step times.
_EFFECTS = {
    **dict.fromkeys(("seq_len", "context"), Effect.SHORTER),
    **dict.fromkeys(("weight_dtype", "adapter_dtype", "kv_dtype", "quantization", "grad_accum"), Effect.NUMERICS),
}


@dataclass(frozen=True)
class Fix:
    option: Option
    is_best: bool  # no cap cut the search short

    @property
    def title(self) -> str:
        return "Best fix" if self.is_best else "A fix"

    @property
    def changes(self) -> str:
        return describe(self.option.changes)

    @property
    def outcome(self) -> str:
        result = self.option.result
        card = format_bytes(find_gpu(result.scenario.gpu).memory_bytes)
        host = f", and {format_bytes(result.host_bytes)} of host RAM" * (result.host_bytes > GIB)
        effect = "This alters the result" if self.option.alters_result else "The result is the same"
        if self.option._trial.effect is Effect.SHORTER:
            effect = "This takes shorter sequences"
        doubt = "" if result.certain else ", without what we leave out"
        return f"It then needs {format_bytes(result.needed_bytes)} of {card}{host}{doubt}. {effect}."


def best_fix(given: Scenario, rules: Rules | None = None) -> Fix | None:
    """The simplest of the advisor's quick options. Only where it has none are adapters tried, and then more GPUs."""
    if option := _lifting_refusals(given):
        return Fix(option, True)
    _trace_one_sequence(given)
    for caps in (_AT_HAND, _A_FEW_TRACES):
        is_whole = True
        for advice in _widening(given, rules or Rules(), caps):
            is_whole &= advice.complete
            if option := _simplest(advice):
                return Fix(_with_mildest_format(given, advice, option), is_whole)
        if is_whole:
            break
    return None


def _lifting_refusals(given: Scenario) -> Option | None:
    """The change that each refusal names, if the run then fits."""
    modelled = given.model_copy(update={"unmodelled": ()})
    changes = remedy_of(estimate(given).refusals)
    if not changes:
        return None
    try:
        result = estimate(modelled.model_copy(update=changes))
    except InputError:  # the change doesn't go with the other fields
        return None
    if result.verdict != "fits":
        return None
    effect = max(_EFFECTS.get(name, Effect.NONE) for name in changes)
    return Option.of(Trial.of(changes, effect, result), given.unmodelled)


def _trace_one_sequence(given: Scenario) -> None:
    """A microbatch of one is the likeliest fix, and has a profile of its own, so that one is always waited for."""
    if given.kind == "training" and given.micro_batch > 1:
        with suppress(InputError):
            estimate(given.model_copy(update={"micro_batch": 1}))


def _simplest(advice: Advice) -> Option | None:
    """Where the result must alter, it alters by the fewest changes, and not by more for speed's sake."""
    options = [option for option in advice.ranked_by("changes").options if option.changes]
    same = [option for option in options if not option.alters_result]
    fastest = min((option.seconds for option in same if option.seconds), default=inf)
    quick = [option for option in same if (option.seconds or 0) <= _WORTH_MORE_CHANGES * fastest]
    return next(iter(quick or options), None)


def _with_mildest_format(given: Scenario, advice: Advice, option: Option) -> Option:
    """The advisor keeps the smallest format of a service's weights, since it is the fastest. It also loses most."""
    if given.kind == "training" or list(option.changes) != ["quantization"]:
        return option
    formats = (saving for saving in advice.savings if "quantization" in saving.changes)
    fitting = (saving for saving in formats if saving._result.verdict == "fits")
    mildest = min(fitting, key=lambda saving: saving.saved_bytes, default=None)
    if mildest is None:
        return option
    return Option.of(Trial.of(mildest.changes, option._trial.effect, mildest._result), given.unmodelled)


def _widening(given: Scenario, rules: Rules, caps: Caps) -> Iterator[Advice]:
    # A service that streams its layers from host RAM is too slow to be anyone's first choice.
    usual = rules if given.kind == "training" else replace(rules, locked=rules.locked | {"offload"})
    yield search(given, "speed", usual, caps=caps)
    if given.kind == "training" and given.method != "qlora":
        yield search(given, "speed", replace(usual, allowed=frozenset({"lora", "qlora"})), caps=caps)
    if not find_gpu(given.gpu).is_alone:
        yield search(given, "cost", replace(usual, allowed=frozenset({"gpus"})), caps=caps)
    if usual != rules:
        yield search(given, "speed", rules, caps=caps)
