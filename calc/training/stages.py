"""One pipeline rank's share of a profile's passes."""

from collections import Counter
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

from calc.device.program import Passage, Writer, written
from calc.profiles.profile import Segment
from calc.training.passes import Passes, Template, TracedTensor, Visit, one_by_one
from calc.training.schedule import slots, stage_layers, telling_microbatches
from calc.training.weights import Unit, Weights


class Stage:
    """A run of layers, with the embedding before the first and the head after the last."""

    def __init__(self, passes: Passes, layers: range) -> None:
        self.is_first, self.is_last = layers.start == 0, layers.stop == passes.depth
        mirrored = range(passes.depth - layers.stop, passes.depth - layers.start)
        self.forward = _among(one_by_one(passes.forward), layers, self.is_first, self.is_last)
        self.backward = _among(one_by_one(passes.backward), mirrored, self.is_last, self.is_first)
        self._passes = passes

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(own for visit in (*self.forward, *self.backward) if (own := visit.playing().segment))

    @cached_property
    def passages(self) -> tuple[Passage, Passage]:
        """Forward and backward. What other stages make for it comes first, and what they free goes last."""
        held: Counter[TracedTensor] = Counter()
        lacking: Counter[TracedTensor] = Counter()
        for visit in (*self.forward, *self.backward):
            for tensor, count in visit.playing().again.events:
                held[tensor] += count
                lacking[tensor] = max(lacking[tensor], -held[tensor])
        arriving, leaving = +lacking, lacking + Counter()
        leaving.update(held)
        of_forward = self._passes.made_in_forward

        def one_way(program: Writer, visits: list[Visit], is_forward: bool) -> None:
            program.run(Template(own for own in arriving.items() if (own[0] in of_forward) == is_forward))
            for visit in visits:
                program.run(visit.playing().again)
            # An output has gone on to the next stage. What this stage's own backward frees has to stay.
            gone = (
                own for own in (+leaving).items() if (own[0] in of_forward and own[0] not in arriving) == is_forward
            )
            program.run(Template((tensor, -count) for tensor, count in gone))

        return written(one_way, self.forward, True), written(one_way, self.backward, False)


def _among(visits: list[Visit], blocks: range, with_start: bool, with_end: bool) -> list[Visit]:
    places = [place for place, visit in enumerate(visits) if visit.in_block]
    return visits[0 if with_start else places[blocks.start] : None if with_end else places[blocks.stop - 1] + 1]


@lru_cache(maxsize=256)
def stages_of(passes: Passes, count: int) -> tuple[Stage, ...]:
    """Those that run the same segments are one object."""
    distinct: dict[tuple[Segment, ...], Stage] = {}
    stages = (Stage(passes, layers) for layers in stage_layers(passes.depth, count))
    return tuple(distinct.setdefault(stage.segments, stage) for stage in stages)


class Place(NamedTuple):
    """Of a rank in its pipeline."""

    rank: int
    ranks: int
    chunks: int


class RankPasses(Passes):
    """Its weights and visits are those of the rank's own stages."""

    def __init__(self, whole: Passes, place: Place) -> None:
        vars(self).update(vars(whole))
        self.place = place
        self.stages = stages_of(whole, place.ranks * place.chunks)[place.rank :: place.ranks]
        self.forward = _runs([visit for stage in self.stages for visit in stage.forward])
        self.backward = _runs([visit for stage in self.stages[::-1] for visit in stage.backward])
        self.release = Template(())
        blocks = [visit.unit for visit in one_by_one(self.forward) if visit.in_block]
        self.depth = len(blocks)
        self.weights = _weights(whole.weights, blocks, self.stages[0].is_first, self.stages[-1].is_last)

    def play(self, program: Writer, microbatches: int) -> None:
        for slot in slots(*self.place, telling_microbatches(self.place.ranks, self.place.chunks, microbatches)):
            program.include(self.stages[slot.chunk].passages[not slot.is_forward])


def _runs(visits: list[Visit]) -> tuple[tuple[Visit, int], ...]:
    return tuple((visit, len(list(run))) for visit, run in groupby(visits))


def _weights(whole: Weights, blocks: list[Unit], is_first: bool, is_last: bool) -> Weights:
    """A tied embedding is on both ends."""
    is_tied = not whole.head.tensors
    embeddings = whole.embeddings if is_first or (is_last and is_tied) else Unit("embeddings", (), "none")
    head = whole.head if is_last else Unit("head", (), "none")
    outside = Unit(whole.outside.name, embeddings.tensors + head.tensors, "none")
    runs = tuple((unit, len(list(run))) for unit, run in groupby(blocks))
    return Weights(embeddings, head, runs, (outside, *whole.by_number[1:]))


rank_passes = lru_cache(maxsize=512)(RankPasses)
