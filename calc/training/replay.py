"""Plays a profile at one batch and length, over a layout. The running sum's maximum is the peak."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from calc.profiles.format import ACTIVATION, CHANNELS, CHECKPOINT, GRADIENT, OUTSIDE, TEMPORARY, WEIGHT_CAST
from calc.profiles.profile import Floats, Profile
from calc.training.layout import COMPONENTS, Layout, Setting
from calc.training.weights import Weights

WEIGHTS, GRADIENTS, OPTIMIZER, ACTIVATIONS, TEMPORARIES, COMMUNICATION = range(len(COMPONENTS))
_COMPONENT_OF = np.zeros(CHANNELS, dtype=np.intp)
_COMPONENT_OF[[ACTIVATION, CHECKPOINT, TEMPORARY, WEIGHT_CAST, GRADIENT]] = (
    *(ACTIVATIONS, ACTIVATIONS),
    *(TEMPORARIES, TEMPORARIES),
    GRADIENTS,
)
_CHECKPOINTS_ON_GPU = 2  # when they are offloaded: the one in use, and the one in flight


class Events:
    """The bytes of each event of a profile, at one shape."""

    def __init__(self, profile: Profile, weights: Weights, batch: int, length: int, block_bytes: int) -> None:
        sizes = np.ceil(profile.sizes(batch, length) / block_bytes) * block_bytes
        self.bytes = sizes[profile.event_size] * profile.event_count
        if profile.rough:
            self._scale_to_weights(profile, weights)
        self.checkpoint_bytes = float(self.bytes[profile.event_channel == CHECKPOINT].max(initial=0))
        self.made = self._by_stage(profile, self.bytes, GRADIENT)
        if weights.distinct.sum() < weights.uses.sum():
            # Autocast copies a shared weight once.
            blocks = slice(OUTSIDE + 1, None)
            shared = weights.trained_bytes[blocks]
            share = shared @ weights.distinct[blocks] / max(float(shared @ weights.uses[blocks]), 1)
            self.bytes[profile.event_channel == WEIGHT_CAST] *= share

    @staticmethod
    def _by_stage(profile: Profile, amounts: Floats, channel: int) -> Floats:
        return np.add.reduceat(amounts * (profile.event_channel == channel), profile.starts)[profile.order]

    def held_checkpoints(self, profile: Profile) -> float:
        return float(np.cumsum(self._by_stage(profile, self.bytes, CHECKPOINT)).max())

    def _scale_to_weights(self, profile: Profile, weights: Weights) -> None:
        """A rough profile's gradients and casts are its dense twin's, and must add up to the model's own."""
        twin = self._by_stage(profile, self.bytes, GRADIENT).sum()
        follows_weights = np.isin(profile.event_channel, (GRADIENT, WEIGHT_CAST))
        self.bytes[follows_weights] *= weights.through_depth(weights.trained_bytes) / max(twin, 1)


events_at = lru_cache(maxsize=32)(Events)  # a search tries many layouts at one shape


@dataclass(frozen=True)
class Peak:
    parts: tuple[int, ...]  # by component
    phase: str
    place: str


@dataclass(frozen=True)
class Timeline:
    parts: Floats  # moments x components
    phases: list[str]


class Replay:
    def __init__(self, setting: Setting, events: Events, layout: Layout, workspace_bytes: int) -> None:
        profile = self._profile = setting.profile
        self._layout = layout
        kept = np.broadcast_to(layout.keeps_new_gradients, len(profile.units))[profile.segment_unit]
        amounts = events.bytes * np.where(profile.event_channel == GRADIENT, kept[profile.event_segment], 1)
        pinned = self.offloaded_checkpoints = 0.0
        if setting.run.offload_checkpoints and events.checkpoint_bytes:
            self.offloaded_checkpoints = events.held_checkpoints(profile)
            pinned = min(_CHECKPOINTS_ON_GPU * events.checkpoint_bytes, self.offloaded_checkpoints)
            amounts[profile.event_channel == CHECKPOINT] = 0
        self._amounts, self._component = amounts, _COMPONENT_OF[profile.event_channel]

        width = len(COMPONENTS)
        cells = np.bincount(profile.event_segment * width + self._component, amounts, len(profile.starts) * width)
        self._net = cells.reshape(-1, width)[profile.order].astype(float)
        # What each stage starts from: the trace's own tensors so far, and the layout's.
        ends = np.cumsum(self._net, axis=0)
        start = self._start = ends - self._net
        start[:, WEIGHTS], start[:, OPTIMIZER] = layout.weights, layout.optimizer
        start[:, GRADIENTS], start[:, COMMUNICATION] = layout.gradients, layout.communication
        start[:, ACTIVATIONS] += pinned + layout.stale_checkpoints * events.checkpoint_bytes
        start[:, TEMPORARIES] += workspace_bytes

        running = np.cumsum(amounts)
        self._rise = (np.maximum.reduceat(running, profile.starts) - running[profile.starts])[profile.order]
        self._closing = start + self._net
        self._closing[:, COMMUNICATION] += layout.closing_communication
        self._step = np.array([
            layout.weights,
            layout.step_gradients,
            layout.optimizer,
            ends[-1, ACTIVATIONS],
            ends[-1, TEMPORARIES] + workspace_bytes + layout.step_temporary,
            layout.step_communication,
        ])  # fmt: skip

    @cached_property
    def _tops(self) -> tuple[Floats, Floats]:
        return self._start.sum(axis=1) + self._rise, self._closing.sum(axis=1)

    @cached_property
    def peak(self) -> Peak:
        within, closing = self._tops
        stage, closing_stage = int(within.argmax()), int(closing.argmax())
        if self._step.sum() >= max(within[stage], closing[closing_stage]):
            return Peak(_whole(self._step), "optimizer step", "the optimizer step")
        if closing[closing_stage] > within[stage]:
            stage, parts = closing_stage, self._closing[closing_stage]
        else:
            segment = self._profile.order[stage]
            first = self._profile.starts[segment]
            end = first + np.cumsum(self._amounts[first : first + self._profile.lengths[segment]]).argmax() + 1
            inside = np.bincount(self._component[first:end], self._amounts[first:end], len(COMPONENTS))
            parts = self._start[stage] + inside
        return Peak(_whole(parts), str(self._profile.phase[stage]), self._place(stage))

    def _place(self, stage: int) -> str:
        profile = self._profile
        direction = {"reference": "the reference pass"}.get(profile.phase[stage], profile.phase[stage])
        if not profile.depth:
            return direction
        if profile.in_block[stage]:
            return f"{direction} of block {profile.height[stage]} of {profile.depth}"
        part = "head and loss" if profile.at_head[stage] else "embeddings" if not profile.height[stage] else "model"
        return f"{direction} of the {part}"

    @cached_property
    def churn_bytes(self) -> float:
        """What the allocator's slack grows with. Blocks cached for one of these seldom suit the next."""
        one_block = self._rise[self._profile.in_block].max(initial=0)
        return self.short_lived_bytes + float(one_block) + self._layout.step_temporary

    @cached_property
    def short_lived_bytes(self) -> float:
        """The most that the passes hold of what they allocate and free."""
        lasting = self._start[:, (WEIGHTS, GRADIENTS, OPTIMIZER)].sum(axis=1) + self._layout.step_communication
        return float((self._tops[0] - lasting).max())

    def timeline(self, moments: int = 240) -> Timeline:
        """The highest moment of each stretch of the step, so that no spike is lost."""
        profile = self._profile
        lengths = profile.lengths[profile.order] + 1  # and each stage's closing
        stage = np.repeat(np.arange(len(lengths)), lengths)
        position = np.arange(len(stage)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        is_closing = position == lengths[stage] - 1
        opening = profile.starts[profile.order][stage]
        event = opening + position - is_closing
        running = np.cumsum(self._amounts[:, None] * (self._component[:, None] == np.arange(len(COMPONENTS))), axis=0)
        total = running.sum(axis=1)
        heights = self._start.sum(axis=1)[stage] + total[event] - total[opening]
        heights[is_closing] = self._tops[1]
        stretch = -(-len(heights) // moments)
        padded = np.pad(heights, (0, -len(heights) % stretch), constant_values=-1).reshape(-1, stretch)
        chosen = padded.argmax(axis=1) + stretch * np.arange(len(padded))
        parts = self._start[stage[chosen]] + running[event[chosen]] - running[opening[chosen]]
        parts = np.where(is_closing[chosen, None], self._closing[stage[chosen]], parts)
        step = np.tile(self._step, (max(2, len(chosen) // 12), 1))
        phases = [*profile.phase[stage[chosen]].tolist(), *["optimizer step"] * len(step)]
        return Timeline(np.maximum(np.vstack([parts, step]), 0), phases)


def _whole(parts: Floats) -> tuple[int, ...]:
    return tuple(max(0, round(part)) for part in parts.tolist())
