"""Turns a recording of a few blocks into a profile of the whole depth."""

from collections import Counter
from itertools import chain, groupby
from math import prod
from typing import Any

from calc.profiles.format import BACKWARD, GRADIENT, OUTSIDE, Term
from calc.trace.inventory import own_tensors, role_of
from calc.trace.recorder import Block, Segment, Storage
from calc.trace.step import Recording, Trainee
from calc.trace.symbols import Reader

Event = tuple[Storage, int]


def fold(trainee: Trainee, recording: Recording, reader: Reader) -> dict[str, Any]:
    segments = recording.recorder.segments
    copies = {(n, index): count for n, stack in enumerate(trainee.stacks) for index, count in stack.copies.items()}
    units, unit_of = _units(trainee, recording.recorder.trained)
    sizes: dict[Term, int] = {}
    stored: dict[tuple[str, int, tuple[int, ...]], int] = {}

    def store(segment: Segment, events: list[Event]) -> int:
        read = _frees_sorted([(reader.term(storage.factors), count, storage.channel) for storage, count in events])
        flat = [(sizes.setdefault(term, len(sizes)), count, channel) for term, count, channel in read]
        unit = OUTSIDE if segment.block is None else unit_of[segment.block]
        return stored.setdefault((segment.phase, unit, tuple(chain(*flat))), len(stored))

    repeats = _Repeats(segments, copies)
    order = _playing_order(segments, trainee)
    numbers, balance = {}, 0
    for played, times in Counter(order).items():
        events = repeats.events(*played)
        numbers[played] = store(played[0], events)
        balance += times * sum(prod(s.factors) * count for s, count in events if s.channel != GRADIENT)
    return {
        "sizes": [list(term) for term in sizes],
        "segments": [[phase, unit, list(events)] for phase, unit, events in stored],
        "order": [numbers[played] for played in order],
        "units": units,
        "stacks": [[unit_of[n, index] for index in stack.stands_for] for n, stack in enumerate(trainee.stacks)],
        "work": _work(segments, copies, reader),
        "balanced": balance == repeats.left_over(),
    }


def _frees_sorted(events: list[tuple[Term, int, int]]) -> list[tuple[Term, int, int]]:
    """Autocast empties its cache in the order of addresses, which differs from run to run and moves no peak."""
    runs = groupby(events, key=lambda event: event[1] < 0)
    return [event for are_frees, run in runs for event in (sorted(run) if are_frees else run)]


def _playing_order(segments: list[Segment], trainee: Trainee) -> list[tuple[Segment, bool]]:
    """Every segment of the full-depth step, and whether it is the traced one or a copy."""
    order: list[tuple[Segment, bool]] = []
    latest = {(segment.phase, segment.block): segment for segment in segments}
    for segment in segments:
        if not segment.events and segment.block is None:
            continue
        skipped = []
        if segment.block is not None and latest[segment.phase, segment.block] is segment:
            number, index = segment.block
            stands_for = trainee.stacks[number].stands_for
            for position in range(index + 1, len(stands_for)):
                if stands_for[position] != position:
                    skipped.append((number, stands_for[position]))
                elif (segment.phase, (number, position)) in latest:
                    break
        pieces = [[(s, False) for s in segments if (s.phase, s.block) == (segment.phase, block)] for block in skipped]
        if segment.phase == BACKWARD:
            order += [*(played for piece in reversed(pieces) for played in piece), (segment, True)]
        else:
            order += [(segment, True), *(played for piece in pieces for played in piece)]
    return order


class _Repeats:
    """Decides how often each free happens once blocks are repeated.

    A block frees what its neighbour made, and another frees its own in turn: such a chain repeats with the block.
    What a repeated block leaves for the outside is freed once for each copy. A shared tensor is freed once.
    """

    def __init__(self, segments: list[Segment], copies: dict[Block, int]) -> None:
        self._copies = copies
        self._storages = [storage for segment in segments for storage, sign in segment.events if sign > 0]
        self._chained_frees: set[Storage] = set()
        self._chained_allocations: set[Storage] = set()
        crossing = [s for s in self._storages if s.freed_in is not None and s.freed_in.block != s.made_in.block]
        for block in (block for block, count in copies.items() if count > 1):
            handed_on = [storage for storage in crossing if storage.made_in.block == block]
            for storage in (s for s in crossing if s.freed_in is not None and s.freed_in.block == block):
                if twin := next((own for own in handed_on if _role(own) == _role(storage)), None):
                    handed_on.remove(twin)
                    self._chained_frees.add(storage)
                    self._chained_allocations.add(twin)

    def _times(self, storage: Storage) -> int:
        return 1 if storage.made_in.block is None else self._copies[storage.made_in.block]

    def events(self, segment: Segment, original: bool) -> list[Event]:
        events = []
        for storage, sign in segment.events:
            if sign > 0 or storage.made_in.block == segment.block:
                events.append((storage, sign))
            elif original:
                events.append((storage, -1 if storage in self._chained_allocations else -self._times(storage)))
            elif storage in self._chained_frees:
                events.append((storage, -1))
        return events

    def left_over(self) -> int:
        kept = (storage for storage in self._storages if storage.freed_in is None and storage.channel != GRADIENT)
        return sum(prod(storage.factors) * self._times(storage) for storage in kept)


def _role(storage: Storage) -> tuple[Any, ...]:
    assert storage.freed_in is not None
    return prod(storage.factors), storage.channel, storage.made_in.phase, storage.freed_in.phase


def _units(trainee: Trainee, trained: set[int]) -> tuple[list[Any], dict[Block, int]]:
    """The tensors outside the blocks, then those of each distinct block: shape, bytes an element, role, state."""
    model = trainee.model
    head = model.get_output_embeddings()
    seen: set[int] = set()

    def rows(module: Any, skipped: tuple[str, ...] = ()) -> list[list[Any]]:
        found = []
        for name, owner, tensor in own_tensors(module, seen, skipped):
            role = "adapter" if "lora_" in name else role_of(owner, name, tensor, head)
            role = "copy" if "modules_to_save" in name else role
            quantized = hasattr(owner, "quantized") and tensor is owner.weight
            state = "trained" if id(tensor) in trained else "quantized" if quantized else "frozen"
            found.append([list(tensor.shape), tensor.element_size(), role, state])
        return found

    lists = {id(stack.blocks) for stack in trainee.stacks}
    units = [rows(model, tuple(f"{path}." for path, module in model.named_modules() if id(module) in lists))]
    unit_of = {}
    for number, stack in enumerate(trainee.stacks):
        for index in stack.copies:
            tensors = rows(stack.blocks[index])
            if tensors not in units[1:]:
                units.append(tensors)
            unit_of[number, index] = units.index(tensors, 1)
    return units, unit_of


def _work(segments: list[Segment], copies: dict[Block, int], reader: Reader) -> list[list[Any]]:
    totals: Counter[tuple[Any, ...]] = Counter()
    for segment in segments:
        for (phase, kind, factors), count in segment.work.items():
            constant, *powers = reader.term(factors)
            totals[phase, kind, *powers] += constant * count * (copies[segment.block] if segment.block else 1)
    return [[phase, kind, [total, *powers]] for (phase, kind, *powers), total in sorted(totals.items())]
