"""A pipeline's stages and its order of work: 1F1B, plain or interleaved, as Megatron and torch run it."""

from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple


class TimedPass(NamedTuple):
    is_forward: bool
    chunk: int  # which of the rank's stages
    microbatch: int


@lru_cache(maxsize=1024)
def stage_layers(depth: int, stages: int) -> tuple[range, ...]:
    """Where they don't divide, the stages nearest the head and the embedding get a layer less."""
    sizes = [-(-depth // stages)] * stages
    for step in range(sum(sizes) - depth):
        sizes[step // 2 if step % 2 else -1 - step // 2] -= 1
    return tuple(range(*edges) for edges in pairwise(accumulate(sizes, initial=0)))


def slots(rank: int, ranks: int, chunks: int, microbatches: int) -> list[TimedPass]:
    """One rank's passes, in the order of 1F1B."""
    total, later_ranks = chunks * microbatches, ranks - rank - 1
    in_flight = later_ranks if chunks == 1 else 2 * later_ranks + (chunks - 1) * ranks
    warm_up = min(in_flight, total)

    def slot(is_forward: bool, number: int) -> TimedPass:
        round_, within = divmod(number, ranks * chunks)
        chunk = within // ranks
        return TimedPass(is_forward, chunk if is_forward else chunks - 1 - chunk, round_ * ranks + within % ranks)

    # The warm-up fills the pipeline with forward passes.
    order = [slot(True, number) for number in range(warm_up)]
    # In the steady state each forward pass is followed by a backward one.
    for number in range(total - warm_up):
        order.append(slot(True, warm_up + number))
        order.append(slot(False, number))
    # The cool-down runs the backward passes that are left.
    for number in range(total - warm_up, total):
        order.append(slot(False, number))
    return order


def microbatches_to_peak(ranks: int, chunks: int, microbatches: int) -> int:
    """The fewest microbatches with which every stage has as many in flight as it ever will."""
    return min(microbatches, ranks + 1 if chunks == 1 else 3 * ranks)


def timed_slots(
    seconds: list[tuple[float, float]], ranks: int, microbatches: int
) -> list[list[tuple[TimedPass, float, float]]]:
    """For each rank, every slot with its start and end. `seconds` is each stage's forward and backward."""
    chunks = len(seconds) // ranks
    waiting = [slots(rank, ranks, chunks, microbatches)[::-1] for rank in range(ranks)]
    done: list[list[tuple[TimedPass, float, float]]] = [[] for _ in range(ranks)]
    ends: dict[tuple[bool, int, int], float] = {}
    while any(waiting):
        for rank, queue in enumerate(waiting):
            while queue:
                is_forward, chunk, microbatch = queue[-1]
                stage = chunk * ranks + rank
                before = stage - 1 if is_forward else stage + 1
                ready = ends.get((is_forward, before, microbatch)) if 0 <= before < len(seconds) else 0.0
                if ready is None:
                    break
                start = max(ready, done[rank][-1][2] if done[rank] else 0)
                ends[is_forward, stage, microbatch] = end = start + seconds[stage][0 if is_forward else 1]
                done[rank].append((queue.pop(), start, end))
    return done
