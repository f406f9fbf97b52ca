"""The settings that a search may change, as axes of choices."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from math import prod
from typing import TYPE_CHECKING, Any

from calc.hardware.gpus import Gpu, all_gpus, find_gpu
from calc.scenario import GPUS_PER_NODE, Scenario, field_specs, is_set

if TYPE_CHECKING:
    from calc.configs.reading import Reading

Changes = dict[str, Any]
Point = tuple[int, ...]  # one choice on each axis; 0 leaves that axis as it is
GPU_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)


class Effect(IntEnum):
    """What a change does to the run's result, from least to most."""

    NONE = 0
    NUMERICS = 1  # another optimizer, precision or global batch; quantised serving
    LORA = 2
    QLORA = 3
    SHORTER = 4  # a shorter context or completion


@dataclass(frozen=True, eq=False)
class Choice:
    fields: Changes
    effect: Effect = Effect.NONE
    follows: Changes = field(default_factory=dict)  # set too, unless locked


AS_IT_IS = Choice({})


@dataclass(frozen=True)
class Rules:
    locked: frozenset[str] = frozenset()
    allowed: frozenset[str] = frozenset()
    # A change as the user's own tool would make it, or None where that tool can't.
    adapt: Callable[[Changes], Changes | None] | None = None
    reading: "Reading | None" = None  # the user's files, whose server's protection a launch line keeps


class Space:
    """A subclass lists each axis from the choice that saves least memory to the one that saves most."""

    HARDWARE = ("gpu", "gpus")
    LAYOUT = "layout"  # the axis that spreads a run over the GPUs and the host
    LADDER: str | None = None  # the axis on which a smaller value needs less memory, and a larger one is faster
    COSTLIEST: str | None = None  # the axis whose saving costs most time

    def __init__(self, given: Scenario, resolved: Scenario, rules: Rules) -> None:
        self.now, self.rules = resolved, rules
        self.gpu = find_gpu(resolved.gpu)
        self.base = given.model_copy(update={name: getattr(resolved, name) for name in rules.locked})
        self.axes: dict[str, list[Choice]] = {}

    def add_axis(self, name: str, choices: Iterable[Choice]) -> None:
        kept = [AS_IT_IS]
        for choice in choices:
            changed = self.changed(choice.fields)
            if not changed or changed.keys() & self.rules.locked:
                continue
            followers = {key: value for key, value in choice.follows.items() if key not in self.rules.locked}
            kept.append(Choice(changed | self.changed(followers), choice.effect))
        self.axes[name] = kept

    def adapt_to_the_tool(self) -> None:
        if adapt := self.rules.adapt:
            for name in self.axes.keys() - {*self.HARDWARE, self.LADDER}:
                adapted = ((adapt(choice.fields), choice.effect) for choice in self.axes[name][1:])
                self.axes[name][1:] = [Choice(fields, effect) for fields, effect in adapted if fields]

    def changed(self, fields: Mapping[str, Any]) -> Changes:
        return {name: value for name, value in fields.items() if getattr(self.now, name) != value}

    @property
    def size(self) -> int:
        return prod(map(len, self.axes.values()))

    def candidate(self, point: Point) -> tuple[Changes, Effect] | None:
        """None where the choices don't go together, or would move a locked field."""
        choices = [axis[index] for axis, index in zip(self.axes.values(), point, strict=True)]
        settled = self.settle({name: value for choice in choices for name, value in choice.fields.items()})
        if settled is None:
            return None
        changes = self.changed({name: settled[0][name] for name in field_specs() if name in settled[0]})
        effect = max(settled[1], *(choice.effect for choice in choices))
        return None if changes.keys() & self.rules.locked else (changes, effect)

    def settle(self, fields: Changes) -> tuple[Changes, Effect] | None:
        """The chosen fields with those that must move with them, and what that does to the result."""
        raise NotImplementedError

    def extras(self) -> Iterator[list[Changes]]:
        """Candidates off the axes. In each list, the first that fits is enough."""
        return iter(())

    def meshes(self, needs_offload: bool) -> Iterator[list[Changes]]:
        """As `extras`, for other ways to split a run over the same GPUs."""
        return iter(())

    def add_hardware(self) -> None:
        cards = _cards_worth_renting() if "gpu" in self.rules.allowed else []
        self.add_axis("gpu", (Choice({"gpu": card.id}) for card in cards))
        counts = GPU_COUNTS if "gpus" in self.rules.allowed else ()
        self.add_axis("gpus", (Choice({"gpus": count}) for count in counts if count <= max(64, 4 * self.now.gpus)))

    def settle_hardware(self, fields: Changes) -> Changes:
        if "gpus" in fields and is_set(self.base, "nodes"):
            per_node = self.now.gpus // self.now.nodes if self.now.nodes > 1 else GPUS_PER_NODE
            fields["nodes"] = -(-fields["gpus"] // per_node)
        if "gpu" in fields:
            card = find_gpu(fields["gpu"])
            if is_set(self.base, "usd_per_gpu_hour"):  # that price was for the other card
                fields["usd_per_gpu_hour"] = card.usd_per_hour
            for name in (
                ("weight_dtype", "autocast", "adapter_dtype") if self.now.kind == "training" else ("weight_dtype",)
            ):
                if fields.get(name, getattr(self.now, name)) == "bf16":
                    fields[name] = card.half_dtype
        return fields


def _cards_worth_renting() -> list[Gpu]:
    """CUDA cards with a price, less those that another beats in memory, speed, links and price together."""

    def merits(card: Gpu) -> tuple[float, ...]:
        return (
            card.memory_gib,
            card.half_tflops or 0,
            card.bandwidth_gbs,
            card.peer_gbs or 0,
            -(card.usd_per_hour or 0),
        )

    priced = [card for card in all_gpus().values() if card.usd_per_hour and card.half_tflops and card.traits.cuda]
    priced = [card for card in priced if card.host_link != "unified"]
    beaten = {
        card.id
        for card in priced
        for other in priced
        if other is not card and all(map(float.__ge__, map(float, merits(other)), map(float, merits(card))))
    }
    return sorted((card for card in priced if card.id not in beaten), key=lambda card: card.memory_gib)
