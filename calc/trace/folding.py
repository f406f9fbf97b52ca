"""Turns a recording of a few blocks into a profile of the whole depth."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import chain, groupby
from math import prod
from typing import Any

from calc.profiles.format import OUTSIDE, Term
from calc.record.blocks import Block, Segment, Storage
from calc.record.vocabulary import BACKWARD, RELEASE, WORKSPACE
from calc.trace.building import DTYPES, head_of
from calc.trace.inventory import own_tensors, plain_path, role_of
from calc.trace.recording import Recording
from calc.trace.symbols import Reader
from calc.trace.trainee import Trainee

Event = tuple[Storage, int]
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def fold(trainee: Trainee, recording: Recording, reader: Reader) -> dict[str, Any]:
    segments = recording.recorder.segments
    units, unit_of = _units(trainee, recording.recorder.trained)
    repeats = _Repeats(segments, trainee)
    tables = _Tables(reader, repeats)
    order = _playing_order(segments, trainee)
    events = {played: tables.numbered(repeats.events(*played)) for played in dict.fromkeys(order)}

    held: Counter[int] = Counter()
    for played, times in Counter(order).items():
        for tensor, count in events[played]:
            held[tensor] += times * count
    never_freed = {tables.number(storage) for storage in repeats.storages if storage.freed_in is None}
    # What a model makes on its first call only, such as rotary frequencies, must not pile up from pass to pass.
    left_over = [(tensor, -count) for tensor, count in held.items() if count > 0 and not tables.is_workspace(tensor)]
    events[order[-1]] += left_over

    stored: dict[tuple[Any, ...], int] = {}
    numbers = {}
    for (segment, original), changes in events.items():
        unit = OUTSIDE if segment.block is None else unit_of[segment.block]
        row = segment.phase, unit, tuple(chain(*changes)), tables.work(segment)
        numbers[segment, original] = stored.setdefault(row, len(stored))
    return {
        "terms": [list(term) for term in tables.terms],
        "labels": [list(label) for label in tables.labels],
        "tensors": tables.rows,
        "segments": [[phase, unit, list(flat), list(map(list, work))] for phase, unit, flat, work in stored],
        "order": [numbers[played] for played in order],
        "units": units,
        "stacks": [[unit_of[n, index] for index in stack.stands_for] for n, stack in enumerate(trainee.stacks)],
        "balanced": all(count == 0 or (count > 0 and tensor in never_freed) for tensor, count in held.items()),
    }


class _Tables:
    """Numbers the terms, labels and tensors that the segments name."""

    def __init__(self, reader: Reader, repeats: "_Repeats") -> None:
        self._reader, self._repeats = reader, repeats
        self.terms: dict[Term, int] = {}
        self.labels: dict[tuple[Any, ...], int] = {}
        self.rows: list[list[int]] = []
        self._numbers: dict[Hashable, int] = {}

    def _term(self, term: Term) -> int:
        return self.terms.setdefault(term, len(self.terms))

    def number(self, storage: Storage) -> int:
        storage, identity = self._repeats.identity(storage)
        if identity not in self._numbers:
            self._numbers[identity] = len(self.rows)
            dtype = _DTYPE_NAMES.get(storage.dtype, str(storage.dtype).removeprefix("torch."))
            shape = (self._term(self._reader.term((size,))) for size in storage.shape)
            label = self.labels.setdefault((storage.module, storage.operation, dtype, *shape), len(self.labels))
            # Backward frees what forward left in reverse order. All else goes in the order in which it came.
            newest_first = storage.made_in.phase != BACKWARD and _phase_of_free(storage) == BACKWARD
            self.rows.append([self._term(self._reader.term(storage.factors)), storage.kind, label, int(newest_first)])
        return self._numbers[identity]

    def is_workspace(self, tensor: int) -> bool:
        return self.rows[tensor][1] == WORKSPACE

    def numbered(self, events: list[Event]) -> list[tuple[int, int]]:
        """Autocast empties its cache in the order of addresses, which differs from run to run and changes nothing."""
        runs = groupby(((self.number(storage), count) for storage, count in events), key=lambda event: event[1] < 0)
        return [event for are_frees, run in runs for event in (sorted(run) if are_frees else run)]

    def work(self, segment: Segment) -> tuple[tuple[str, str, int], ...]:
        totals: defaultdict[tuple[Any, ...], float] = defaultdict(int)
        for (phase, kind, factors), count in segment.work.items():
            constant, *rest = self._reader.term(factors)
            totals[phase, kind, *rest] += constant * count
        rows = sorted(totals.items())
        return tuple((phase, kind, self._term((total, *rest))) for (phase, kind, *rest), total in rows)


def _playing_order(segments: list[Segment], trainee: Trainee) -> list[tuple[Segment, bool]]:
    """Every segment of the full-depth step, and whether it is the traced one or a copy."""
    order: list[tuple[Segment, bool]] = []
    latest = {(segment.phase, segment.block): segment for segment in segments}
    for segment in segments:
        if not segment.events and segment.block is None and segment.phase != RELEASE:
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

    def __init__(self, segments: list[Segment], trainee: Trainee) -> None:
        stacks = list(enumerate(trainee.stacks))
        self._copies = {(n, index): count for n, stack in stacks for index, count in stack.copies.items()}
        self.storages = [storage for segment in segments for storage, sign in segment.events if sign > 0]
        self._chained_frees: dict[Storage, Storage] = {}  # and what the block hands on in its place
        self._chained_allocations: set[Storage] = set()
        crossing = [s for s in self.storages if s.freed_in is not None and s.freed_in.block != s.made_in.block]
        for block in ((n, index) for n, stack in stacks for index in stack.among_repeats):
            handed_on = [storage for storage in crossing if storage.made_in.block == block]
            for storage in (s for s in crossing if s.freed_in is not None and s.freed_in.block == block):
                if twin := next((other for other in handed_on if _role(other) == _role(storage)), None):
                    handed_on.remove(twin)
                    self._chained_frees[storage] = twin
                    self._chained_allocations.add(twin)

        self._places: dict[Storage, Hashable] = {}
        made: Counter[Hashable] = Counter()
        for storage in self.storages:
            home = storage.made_in.block
            if home is not None and storage.freed_in is not None and storage.freed_in.block == home:
                looks = storage.module, storage.operation, storage.factors, _role(storage)
                made[home, looks] += 1
                self._places[storage] = looks, made[home, looks]

    def identity(self, storage: Storage) -> tuple[Storage, Hashable]:
        """The links of a chain are one tensor of the profile, as is what each block makes and frees at one place."""
        while storage in self._chained_frees:
            storage = self._chained_frees[storage]
        return storage, self._places.get(storage, storage)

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


def _phase_of_free(storage: Storage) -> str | None:
    return storage.freed_in.phase if storage.freed_in else None


def _role(storage: Storage) -> tuple[Any, ...]:
    return prod(storage.factors), storage.kind, storage.made_in.phase, _phase_of_free(storage)


def _units(trainee: Trainee, trained: set[int]) -> tuple[list[Any], dict[Block, int]]:
    """The tensors outside the blocks, then those of each distinct block: name, shape, bytes an element, role, state."""
    model = trainee.model
    head = head_of(model)
    seen: set[int] = set()

    def rows(module: Any, skipped: tuple[str, ...] = ()) -> list[list[Any]]:
        found = []
        for name, owner, tensor in own_tensors(module, seen, skipped):
            role = "adapter" if "lora_" in name else role_of(owner, name, tensor, head)
            role = "copy" if "modules_to_save" in name else role
            quantized = name.rpartition(".")[2] in getattr(owner, "quantized_names", ())
            state = "trained" if id(tensor) in trained else "quantized" if quantized else "frozen"
            found.append([plain_path(name), list(tensor.shape), tensor.element_size(), role, state])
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
