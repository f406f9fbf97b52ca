"""What a result promises: the smallest card, the most sequences, and what would make a job fit.

Each figure is found by assessing the changed job, with the engine's defaults chosen anew. So it holds when the user's
scenario is estimated with that change.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace

from calc.results.notes import remedy_of
from calc.scenario import MAX_BATCH
from calc.serving.assessment import Assessment
from calc.serving.context import fits_when_estimated, with_enough_context, with_least_context
from calc.serving.job import ServingJob
from calc.serving.llama_cpp import LlamaCpp
from calc.serving.splits import Split, fewest_gpus
from calc.units import GIB

_CARD_PRECISION = 0.001  # SGLang rounds its fraction to a thousandth, so no card size can be more exact.
_MOST_GUESSES = 4  # For a small model, SGLang's guesses close in more slowly than a bisection does.


@dataclass(frozen=True)
class Remedies:
    """Each would make the job fit by itself. It is None where no value would."""

    longest_context: int | None = None
    fewest_gpus: Split | None = None
    fewest_cpu_expert_layers: int | None = None


def find_remedies(assessment: Assessment) -> Remedies | None:
    """None where there is nothing to look for: the GPUs have room, or a device map decides what they hold."""
    job, memory = assessment.job, assessment.memory
    is_short = memory.verdict == "oom" or (memory.verdict == "tight" and not assessment.is_short_of_ram)
    if memory.device_map or not (is_short or assessment.refusals):
        return None
    return Remedies(_longest_context(assessment), fewest_gpus(job), _fewest_cpu_expert_layers(job))


def _last_that_fits(fits: Callable[[int], bool], fitting: int, failing: int) -> int:
    return fitting + bisect_left(range(fitting + 1, failing), True, key=lambda value: not fits(value))


def _longest_context(assessment: Assessment) -> int | None:
    """The longest context, under the one that is wanted, at which the batch fits."""
    job = assessment.job

    def fits(context: int) -> bool:
        return Assessment(job.with_context(context)).fits_despite_doubts

    failing = max(job.context, job.least_context)
    limit = remedy_of(assessment.refusals).get("context")
    if limit and fits(limit):  # The engine refuses any longer context.
        return limit
    steps = (step for step in job.engine.context_steps(job) if job.shortest_context < step < failing)
    for start in sorted({job.shortest_context, *steps}, reverse=True):
        if fits(start):
            return _last_that_fits(fits, start, failing)
        failing = start
    return None


def _fewest_cpu_expert_layers(job: ServingJob) -> int | None:
    """The fewest layers whose experts must stay in RAM for the rest to fit."""
    engine = job.engine
    if not isinstance(engine, LlamaCpp) or not any(job.weights.experts):
        return None

    def with_layers(count: int) -> ServingJob:
        given = job.given.model_copy(update={"cpu_expert_layers": count})
        return replace(job, engine=replace(engine, cpu_expert_layers=count), given=given)

    def assessed(count: int) -> Assessment:
        changed = with_layers(count)
        return Assessment(with_least_context(changed) if changed.least_context else changed)

    # More layers ease the GPUs and burden the host, so only the GPUs' side can be bisected.
    counts = range(engine.cpu_expert_layers + 1, len(job.weights.blocks) + 1)
    first = bisect_left(counts, True, key=lambda count: assessed(count).memory.verdict == "fits")
    for count in counts[first:]:
        if not assessed(count).fits:
            return None
        if fits_when_estimated(with_layers(count)):  # A doubt may need a few more.
            return count
    return None


def most_sequences(assessment: Assessment) -> float:
    """What the cache holds, or the largest batch that fits where that is another number.

    The two differ where a larger batch takes more working memory, and so leaves a smaller pool.
    """
    job, held = assessment.job, assessment.memory.concurrency
    if job.is_encoder or assessment.memory.device_map:
        return held

    def assessed(batch: int) -> Assessment:
        return Assessment(with_enough_context(job.with_batch(batch)))

    def fits(batch: int) -> bool:
        return assessed(batch).fits

    cap = job.engine.running(MAX_BATCH)  # Past the scheduler's cap, sequences only queue.
    whole = min(max(int(held), 1), cap)
    if fits(whole):
        if whole == cap or not fits(whole + 1):
            return max(held, 1.0)
        return float(_last_that_fits(fits, whole + 1, cap + 1))
    alone = assessed(1)
    if alone.fits:
        return float(_last_that_fits(fits, 1, whole))
    return min(held, alone.memory.concurrency)  # No batch fits, so this says only what the cache would hold.


def smallest_card(assessment: Assessment) -> int:
    """The smallest card that has room. Where the job's own card has none, it is the smallest above that one.

    Where no card has room with the engine's defaults, it is for the options as they stand. With a device map or
    unequal cards, it is for the layers that the fullest card holds now.
    """
    job = with_enough_context(assessment.job)
    if assessment.memory.device_map or job.engine.has_unequal_cards:
        return assessment.memory.needed
    card = job.gpu.memory_bytes

    def on_card(size: int) -> Assessment:
        return assessment if size == card and job is assessment.job else Assessment(job.with_card_bytes(size))

    # An engine's defaults change in steps with the card, so a larger card is surely better only between two steps.
    tops = [step * GIB - 1 for step in job.engine.card_steps_gib]
    last = on_card(card)
    if last.has_room_on_the_card:
        failing = last.memory.weights
        tops = [*(top for top in tops if failing < top < card), card]
    else:
        failing = card
        tops = [top for top in tops if top > max(card, last.memory.weights)]
    for top in tops:
        last = on_card(top)
        if last.has_room_on_the_card:
            return _smallest_between(on_card, failing, last)
        failing = top
    # The first size may lie past the last step, where the engine needs more than it did. The second allows for that.
    for _ in range(2):
        top = 2 * max(failing, last.memory.needed)
        last = on_card(top)
        if last.has_room_on_the_card:
            return _smallest_between(on_card, failing, last)
        failing = top
    return on_card(card).memory.needed


def _smallest_between(on_card: Callable[[int], Assessment], failing: int, roomy: Assessment) -> int:
    """A bisection, whose first tries are the sizes that the engine's arithmetic gives."""
    fitting, guess, guesses_left = roomy.job.gpu.memory_bytes, roomy.memory.needed, _MOST_GUESSES
    while fitting - failing > max(_CARD_PRECISION * fitting, 1) or (guesses_left and failing < guess < fitting):
        size = (failing + fitting) // 2
        if guesses_left and failing < guess < fitting:
            size, guesses_left = guess, guesses_left - 1
        tried = on_card(size)
        guess = tried.memory.needed
        if not tried.has_room_on_the_card:
            failing = size
        elif guess == size:  # The engine's defaults are the same as on the last card, so its arithmetic is exact.
            return size
        else:
            fitting = size
    return fitting
