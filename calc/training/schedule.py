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
    """Some forward passes to fill the pipeline, then one of each in turn, then the backward passes that are left."""
    total, later = chunks * microbatches, ranks - rank - 1
    filling = min(later if chunks == 1 else 2 * later + (chunks - 1) * ranks, total)

    def slot(is_forward: bool, number: int) -> TimedPass:
        round_, within = divmod(number, ranks * chunks)
        chunk = within // ranks
        return TimedPass(is_forward, chunk if is_forward else chunks - 1 - chunk, round_ * ranks + within % ranks)

    order = [slot(True, number) for number in range(filling)]
    for number in range(total):
        order += [slot(True, filling + number)] * (filling + number < total) + [slot(False, number)]
    return order


def telling_microbatches(ranks: int, chunks: int, microbatches: int) -> int:
    """As many as reach the most in flight, with each stage in turn."""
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
        for rank, own in enumerate(waiting):
            while own:
                is_forward, chunk, microbatch = own[-1]
                stage = chunk * ranks + rank
                before = stage - 1 if is_forward else stage + 1
                ready = ends.get((is_forward, before, microbatch)) if 0 <= before < len(seconds) else 0.0
                if ready is None:
                    break
                start = max(ready, done[rank][-1][2] if done[rank] else 0)
                ends[is_forward, stage, microbatch] = end = start + seconds[stage][not is_forward]
                done[rank].append((own.pop(), start, end))
    return done
