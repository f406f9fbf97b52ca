"""The verdict on a serving job. A result and every search for what would fit ask here."""

from dataclasses import replace
from functools import cached_property
from math import ceil, inf

from calc.job.resolving import hardware_refusals
from calc.results.findings import Conclusion, conclude
from calc.results.notes import Note, refusal
from calc.results.records import Verdict, worst
from calc.serving.checks import suits
from calc.serving.doubts import doubts_of
from calc.serving.engines import ENGINES, MAC_ENGINE
from calc.serving.job import ServingJob
from calc.serving.memory import Placement, Spill
from calc.serving.pools import NO_ROOM
from calc.units import GIB

# More memory can lift these refusals, and no others.
_ROOM_CODES = (NO_ROOM, "too_few_blocks", "fraction_too_high", "utilization_too_high")
_ENDLESS_BYTES = 2**50


class Assessment:
    def __init__(self, job: ServingJob) -> None:
        self.job = job
        self.memory = job.engine.memory(job)
        if job.context < job.least_context:  # The server starts, but it turns many requests away.
            self.memory = replace(self.memory, verdict=worst(self.memory.verdict, "tight"))

    @cached_property
    def placement(self) -> Placement:
        return self.job.engine.placement(self.job, self.memory)

    @property
    def spill(self) -> Spill:
        return self.placement.spill

    @cached_property
    def host_bytes(self) -> int:
        """What the replicas on one node hold in its RAM."""
        mesh = self.job.mesh
        return self.job.engine.host_bytes(self.job, self.memory) * ceil(mesh.replicas / mesh.nodes)

    @property
    def has_unified_memory(self) -> bool:
        return self.job.gpu.host_link == "unified"

    @property
    def host_room(self) -> float:
        """The RAM of one node. A unified memory leaves the host what the GPU doesn't take."""
        if self.has_unified_memory:
            return max(self.job.gpu.memory_bytes - self.memory.device.low, 0)
        return self.job.host_ram_bytes

    @property
    def is_short_of_ram(self) -> bool:
        return self.host_bytes > self.host_room

    @cached_property
    def refusals(self) -> tuple[Note, ...]:
        """Why it won't start, on the figures alone."""
        job = self.job
        if job.gpu.is_mac and not job.engine.runs_on_mac:
            found = [_mac_refusal(job)]
        else:
            found = list(job.engine.refusals(job, self.memory))
        if "other_engine" in job.unmodelled:  # It is sized as vLLM, whose rules it doesn't have.
            found = [note for note in found if note.code == NO_ROOM]
        if job.mesh.per_node == 1:
            return tuple(found)
        return *hardware_refusals(job.scenario, job.gpu), *found

    @property
    def is_refused_whatever_the_room(self) -> bool:
        return any(note.code not in _ROOM_CODES for note in self.refusals)

    @property
    def lacks_only_a_pool(self) -> bool:
        """Whether it starts, or would start if its cache had room for one request."""
        return all(note.code == NO_ROOM for note in self.refusals)

    @property
    def verdict(self) -> Verdict:
        """On the figures alone."""
        if self.memory.verdict == "oom" or self.refusals or self.is_short_of_ram:
            return "oom"
        return self.memory.verdict

    @property
    def fits(self) -> bool:
        return self.verdict == "fits"

    @property
    def has_room_on_the_card(self) -> bool:
        """Whether a larger card would change nothing."""
        if self.memory.verdict != "fits" or any(note.code in _ROOM_CODES for note in self.refusals):
            return False
        return not (self.has_unified_memory and self.is_short_of_ram)

    @cached_property
    def gpu_layers(self) -> int | None:
        """llama.cpp's -ngl. None where it won't start, or the other layers have nowhere to go."""
        if not self.job.engine.offloads_layers or self.refusals or self.is_short_of_ram:
            return None
        return sum(1 for part in self.placement.modules if part.device != "cpu")

    @property
    def runs(self) -> bool:
        """A server whose cache is short of the batch queues, and llama.cpp runs with layers in RAM."""
        if self.refusals:
            return False
        return self.verdict != "oom" or self.gpu_layers is not None or self.job.engine.pooled

    @cached_property
    def doubts(self) -> tuple[Note, ...]:
        return tuple(doubts_of(self.job, self.memory))

    @property
    def fits_despite_doubts(self) -> bool:
        """Whether it also has room for every doubt that has a bound. Nothing could have room for the others."""
        if not self.fits:
            return False
        more = sum(note.bound.more_bytes for note in self.doubts if note.bound.more_bytes < inf)
        return not more or self._verdict_with(more, 0) == "fits"

    def conclude(self) -> Conclusion:
        return conclude(self.verdict, (*self._certain_refusals(), *self.doubts), self._verdict_with)

    def _certain_refusals(self) -> tuple[Note, ...]:
        """A lack of room is no refusal where something that we leave out may free enough."""
        freed = sum(note.bound.less_bytes for note in self.doubts)
        if not self.refusals or not freed:
            return self.refusals
        codes = {note.code for note in self._with_extra(-freed).refusals}
        return tuple(note for note in self.refusals if note.code in codes)

    def _verdict_with(self, extra_bytes: float, extra_host_bytes: float) -> Verdict:
        if self.host_bytes + extra_host_bytes > self.host_room or extra_bytes >= self.job.gpu.memory_bytes:
            return "oom"
        if extra_bytes == -inf:
            return "fits"
        changed = self._with_extra(extra_bytes)
        return "oom" if changed.refusals else changed.memory.verdict

    def _with_extra(self, extra_bytes: float) -> "Assessment":
        """What takes more of the card leaves a smaller pool, or leaves any other engine a smaller card."""
        job, extra = self.job, int(max(extra_bytes, -_ENDLESS_BYTES))
        if job.engine.pooled:
            return Assessment(replace(job, extra_bytes=extra))
        return Assessment(replace(job, gpu=replace(job.gpu, memory_gib=job.gpu.memory_gib - extra / GIB)))


def _mac_refusal(job: ServingJob) -> Note:
    wording = "{engine}'s GPU server is for CUDA and ROCm, and doesn't run on a Mac's. Set engine to llama.cpp."
    note = refusal("engine_not_on_mac", wording, engine=job.engine.title)
    if job.is_encoder or not suits(job.given, ENGINES[MAC_ENGINE], ignoring_pool_fields=True):
        return note
    return note.mended_by(engine=MAC_ENGINE)


def concurrency_at(job: ServingJob, length: int) -> float:
    """How many sequences of `length` tokens the cache holds. A pool under traffic keeps its longer context."""
    if job.engine.pooled and job.load.input_tokens:
        load = replace(job.load, input_tokens=length, output_tokens=0, context=max(job.context, length))
    else:
        load = replace(job.load, context=length)
    return job.engine.memory(replace(job, load=load)).concurrency
