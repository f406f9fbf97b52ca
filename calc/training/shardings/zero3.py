"""ZeRO stage 3, after deepspeed/runtime/zero/stage3.py and partitioned_param_coordinator.py."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import NamedTuple

from calc.device.program import EMPTY_CACHE, MAIN_STREAM, Buffer, Part, Routine, Subprogram, Writer, routine, written
from calc.job.shardings import Zero3
from calc.results.notes import Note, remark
from calc.training.movement import Collective, HiddenBehind, Movement
from calc.training.optimizer_step import Groups, vector, write_step
from calc.training.passes import ModuleCall, Pass, one_by_one
from calc.training.shardings.base import Microbatch
from calc.training.shardings.zero import ZeroWrapper
from calc.training.weights import Unit, stored_bytes

_PERSISTENT_ELEMENTS = 100_000  # stage3_param_persistence_threshold: smaller tensors stay gathered


class Zero3Wrapper(ZeroWrapper):
    sharding: Zero3

    @property
    def _gathers(self) -> bool:
        """One GPU that keeps its weights just points at them."""
        return self.mesh.shards > 1 or self.sharding.offload == "all"

    @property
    def master_bytes(self) -> float:
        if self.itemsize == 4 and not self.offloads:  # fp32 shards are their own masters.
            return 0
        return 4 * self.elements

    @cached_property
    def updated(self) -> Groups:
        """Sub-groups, each of at least one tensor."""
        least = -(-self.weights.largest_trained // self.mesh.shards)
        piece = max(min(self.sharding.sub_group_size or self.elements, self.elements), least, 1)
        pieces = ((piece, self.elements // piece), (self.elements % piece, 1))
        return tuple(((vector("a sub-group", size, 4),), times) for size, times in pieces if size and times)

    def load(self, program: Writer) -> None:
        ways, keeps = self.mesh.shards, self.sharding.offload != "all"
        for model in self.models:
            self._load_scales(program, model)
            # Without zero.Init the engine moves the whole model to the GPU before it partitions.
            for unit in program.each(() if self.sharding.sharded_init else model.units):
                program.allocate(*_whole(unit))
            for unit in program.each(model.units):
                program.run(_partitioning(unit, ways if keeps else None, self.sharding.sharded_init))
        # The trained shards go to the host, and come back as one flat tensor.
        for unit in program.each(self.weights.units if keeps else ()):
            program.free(*_trained_shards(unit, ways))
        program.run(EMPTY_CACHE)
        if keeps:
            program.allocate(Buffer("flat shard of the trained weights", Part.WEIGHTS, self.itemsize * self.elements))
        if not self.offloads:
            for (piece,) in program.each(self.updated if self.master_bytes else ()):
                program.allocate(Buffer("master copy of a sub-group", Part.OPTIMIZER, 4 * piece.elements))
            program.allocate(Buffer("gradient partition", Part.GRADIENTS, self.itemsize * self.elements))
        program.allocate(self.bucket, self._persistent)

    @cached_property
    def _persistent(self) -> Buffer:
        size = self.weights.total(lambda unit: _fetched(unit, "").persistent_bytes)
        return Buffer("small tensors that stay gathered", Part.COMMUNICATION, size if self._gathers else 0)

    def forward(self, program: Writer, calls: Pass) -> None:
        self._walk(program, calls, ())

    def generate(self, program: Writer, calls: Pass) -> None:
        """TRL gathers the whole model first."""
        whole = self.weights.units if self._gathers else ()
        for unit in program.each(whole):
            program.allocate(*_fetched(unit, MAIN_STREAM).buffers)
        super().forward(program, calls)
        for unit in program.each(whole):
            program.free(*_fetched(unit, MAIN_STREAM).buffers)

    def gathers_to_generate(self, tokens: int) -> int:
        return 1

    def microbatch(self, program: Writer, microbatch: Microbatch) -> None:
        self._walk(program, self.passes.forward + self.passes.reference, self.passes.backward)

    def _walk(self, program: Writer, forward: Pass, backward: Pass) -> None:
        limits = _Limits(0, 0, 0, "")
        if self._gathers:
            live = self.sharding.max_live_parameters if self.sharding.prefetch_bucket_size else 0
            fetched_bytes = self.weights.bytes - self._persistent.bytes
            flat = min(self.sharding.prefetch_bucket_size * self.itemsize, fetched_bytes) if self.mesh.shards > 1 else 0
            limits = _Limits(live, self.sharding.max_reuse_distance, flat, self.side_stream("all-gather"))
        bucket = _Bucket(self.bucket.bytes, self.itemsize, self.reduce_itemsize, self.side_stream("reduction"))
        program.include(_coordinated(forward, backward, limits, bucket))

    def update(self, program: Writer, first: bool) -> None:
        program.free(self._persistent)
        for (piece,) in program.each(() if self.offloads else self.updated):
            flat = Buffer("flat gradient of a sub-group", Part.TEMPORARY, self.itemsize * piece.elements)
            wide = flat._replace(bytes=4 * piece.elements)
            program.allocate(flat)
            if wide != flat:
                program.replace(flat, wide)
            write_step(program, self.optimizer, (((piece,), 1),), first)
            program.free(wide)
        program.allocate(self._persistent)

    def save(self, program: Writer) -> None:
        """Each module is gathered in turn."""
        size = self.itemsize * self.weights.largest_trained if self._gathers else 0
        program.briefly(Buffer("module gathered for saving", Part.COMMUNICATION, size))

    @cached_property
    def _shard_bytes(self) -> float:
        return sum(model.total(lambda unit: unit.bytes) for model in self.models) / self.mesh.shards

    def host_parts(self) -> dict[Part, float]:
        if not self.offloads:
            return {}
        return {
            Part.WEIGHTS: self._shard_bytes if self.sharding.offload == "all" else 0,
            Part.GRADIENTS: (4 + self.itemsize) * self.elements,
            Part.OPTIMIZER: self.master_bytes + self.state_bytes.total,
        }

    def pinning_slack_bytes(self) -> float:
        """Each weight is pinned as it is loaded, and again once they are flattened. The first copies stay cached."""
        return super().pinning_slack_bytes() + 2 * self.host_parts().get(Part.WEIGHTS, 0)

    def host_loading_bytes(self) -> float:
        one_at_a_time = self.mesh.per_node * 4 * self.weights.largest_elements
        return one_at_a_time if self.sharding.sharded_init else super().host_loading_bytes()

    def movement(self) -> Movement:
        forwards = self.forward_passes
        units = self.setup.grad_accum * (self.passes.depth + 1)
        gathered = self.setup.grad_accum * self.passes.through_depth("bytes")
        hidden: HiddenBehind = "backward" if self.sharding.overlap_comm else "nothing"
        collectives = [
            Collective(
                "all-gather", forwards * gathered, forwards * units, "forward" if self.sharding.overlap_comm else hidden
            ),
            Collective("all-gather", gathered, units, hidden),
            Collective(
                "reduce-scatter", self.setup.grad_accum * self.reduce_itemsize * self.weights.trainable, units, hidden
            ),
        ]
        if not self.offloads:
            return Movement(collectives, optimizer_bytes=self.optimizer_traffic())
        partition = self.itemsize * self.elements
        down, up = 4 * self.elements + self.setup.grad_accum * partition, self.setup.grad_accum * partition
        if self.sharding.offload == "all":
            fetched = up + 2 * self.setup.grad_accum * self._shard_bytes
            return Movement(collectives, down, fetched, down + fetched, cpu_updates=self.elements)
        return Movement(collectives, down, up + partition, down + up, cpu_updates=self.elements)

    def notes(self) -> Iterator[Note]:
        yield from super().notes()
        if self.setup.saves == "all":
            wording = "Under ZeRO each rank saves its own optimizer states, so only the weights are gathered."
            yield remark("zero_saves_shards", wording)


def _whole(unit: Unit) -> list[Buffer]:
    return [Buffer(tensor.name, Part.TEMPORARY, stored_bytes(tensor, unit.quantization)) for tensor in unit.tensors]


def _shard(whole: Buffer, ways: int) -> Buffer:
    return Buffer(f"shard of {whole.name}", Part.WEIGHTS, whole.bytes / ways)


@lru_cache(maxsize=1024)
def _trained_shards(unit: Unit, ways: int) -> list[Buffer]:
    return [
        _shard(whole, ways)
        for whole, tensor in zip(_whole(unit), unit.tensors, strict=True)
        if tensor.state == "trained"
    ]


@lru_cache(maxsize=1024)
def _partitioning(unit: Unit, ways: int | None, one_at_a_time: bool) -> Routine:
    """With `ways` None, the shards go to the host."""
    events = []
    for whole in _whole(unit):
        if one_at_a_time:
            events.append((whole, 1))
        if ways:
            events.append((_shard(whole, ways), 1))
        events.append((whole, -1))
    return routine(tuple(events))


class _Limits(NamedTuple):
    live_elements: int  # prefetching stops here
    reuse_elements: int
    flat_bytes: float  # tensors that are fetched together arrive in one buffer, and are copied out
    stream: str  # empty where nothing is gathered


class _Bucket(NamedTuple):
    """Gradients gather here. They are reduced when the next would not fit, and at the end of backward."""

    capacity_bytes: float
    itemsize: int
    reduce_itemsize: int
    stream: str

    def copies(self, filled_bytes: float) -> list[Buffer]:
        """A reduction converts the gradients to its dtype, and then joins them in the order of the ranks.

        See __avg_scatter_grads in stage3.py, and reduce_scatter_coalesced in comm/coalesced_collectives.py.
        """
        size = filled_bytes / self.itemsize * self.reduce_itemsize
        joined = Buffer("bucket being reduced", Part.COMMUNICATION, size, self.stream)
        if self.reduce_itemsize == self.itemsize:
            return [joined]
        return [Buffer("bucket in the reduction's dtype", Part.COMMUNICATION, size, self.stream), joined]


class _Fetched(NamedTuple):
    buffers: tuple[Buffer, ...]
    elements: tuple[int, ...]
    persistent_bytes: int


@lru_cache(maxsize=1024)
def _fetched(unit: Unit, stream: str) -> _Fetched:
    large = [tensor for tensor in unit.tensors if tensor.elements > _PERSISTENT_ELEMENTS]
    sizes = [stored_bytes(tensor, unit.quantization) for tensor in large]
    buffers = (
        Buffer(f"gathered {t.name}", Part.COMMUNICATION, size, stream) for t, size in zip(large, sizes, strict=True)
    )
    return _Fetched(tuple(buffers), tuple(tensor.elements for tensor in large), unit.bytes - sum(sizes))


@lru_cache(maxsize=128)
def _coordinated(forward: Pass, backward: Pass, limits: _Limits, bucket: _Bucket) -> Subprogram:
    """It is the same on any number of GPUs, and too long a walk to repeat for each."""
    return written(_coordinate, one_by_one(forward), one_by_one(backward), limits, bucket)


def _coordinate(
    program: Writer, forward: list[ModuleCall], backward: list[ModuleCall], limits: _Limits, bucket: _Bucket
) -> None:
    """Each module's call prefetches another bucket, so the lead grows until it meets the limit on live parameters."""
    calls = forward + backward
    needs = [_fetched(call.unit, limits.stream) if limits.stream else _Fetched((), (), 0) for call in calls]
    earlier_uses = _earlier_uses(forward, backward)
    reused = _reused(earlier_uses, needs, limits.reuse_elements)
    kept = set(reused.values())
    queue = [
        (position, buffer, elements)
        for position, need in enumerate(needs)
        if position not in kept
        for buffer, elements in zip(need.buffers, need.elements, strict=True)
    ]
    flat = Buffer("prefetch bucket", Part.COMMUNICATION, limits.flat_bytes, limits.stream or MAIN_STREAM)
    program.allocate(flat)
    fetched = live = 0
    filled = 0.0
    for position, (call, need) in enumerate(zip(calls, needs, strict=True)):
        arriving = []
        while fetched < len(queue) and (queue[fetched][0] <= position or live < limits.live_elements):
            used_at, buffer, elements = queue[fetched]
            fetched += 1
            if earlier_uses.get(used_at, -1) >= position:  # forward still has it, and now keeps it for backward
                reused[earlier_uses[used_at]] = used_at
            else:
                arriving.append(buffer)
                live += elements
        program.allocate(*arriving)
        made = call.templates.gradient_bytes if call.owns else 0
        if filled + made <= bucket.capacity_bytes:
            program.run(call.template())
            filled += made
        else:
            _run_with_reduction(program, call, bucket)
            filled = (filled + made) % max(bucket.capacity_bytes, 1)
        if position not in reused:
            program.free(*need.buffers, late=bool(limits.flat_bytes))  # one GPU waits for each copy
            live -= sum(need.elements)
        program.catch_up()
    program.free(flat)
    if filled:
        program.briefly(*bucket.copies(filled))


def _run_with_reduction(program: Writer, call: ModuleCall, bucket: _Bucket) -> None:
    # A tensor that is larger than the bucket stays whole until it is reduced, alone.
    largest = call.unit.largest_trained * bucket.itemsize
    copies = bucket.copies(max(bucket.capacity_bytes, largest))
    if call.in_block:
        program.allocate(*copies)
        program.run(call.template())
        program.free(*copies)
    else:  # At the head, the gradients follow the loss's peak.
        program.run(call.template())
        program.briefly(*copies)


def _earlier_uses(forward: list[ModuleCall], backward: list[ModuleCall]) -> dict[int, int]:
    """From each position in backward to the one in forward that takes the same weights."""
    pairs = takewhile(lambda pair: pair[0].unit is pair[1].unit, zip(reversed(forward), backward, strict=False))
    return {len(forward) + steps: len(forward) - 1 - steps for steps, _ in enumerate(pairs)}


def _reused(earlier_uses: dict[int, int], needs: list[_Fetched], distance: int) -> dict[int, int]:
    """Forward keeps what backward needs within the reuse distance: from its position to that of the later use."""
    reused, between = {}, 0
    for later, earlier in earlier_uses.items():
        if between >= distance:
            break
        reused[earlier] = later
        between += 2 * sum(needs[earlier].elements)
    return reused
