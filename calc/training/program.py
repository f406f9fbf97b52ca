"""A whole run as one GPU's program: loading, the first step, generation, a steady step, evaluation and saving."""

from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

from calc.device.program import Buffer, Passage, Program, Section, Writer, written
from calc.job.tasks import TASKS
from calc.scenario import Scenario
from calc.store import MemoryCache
from calc.training.passes import Sizes
from calc.training.shardings import SHARDINGS, Sharding
from calc.training.shardings.base import Turn

LOADING, FIRST_STEP, STEADY_STEP = "loading", "first step", "steady step"
GENERATION, EVALUATION, SAVING, NEXT_STEP = "generation", "evaluation", "saving", "step after evaluation"
PHASES = {
    LOADING: "loading",
    FIRST_STEP: "training",
    GENERATION: "generation",
    STEADY_STEP: "training",
    EVALUATION: "evaluation",
    SAVING: "saving",
    NEXT_STEP: "training",
}
_CHECKPOINTS_ON_GPU = 2  # when they are offloaded: the one in use, and the one in flight

# With the profile, the mesh and the turns, these are all that a sharding's allocations depend on.
_WRITTEN_FROM = (
    *("sharding", "offload", "sharded_init", "offload_checkpoints", "master_weights", "objective"),
    *("task", "reference_model", "fp8"),
    *("method", "weight_dtype", "adapter_dtype", "autocast", "kbit_upcast", "checkpointing"),
    *sorted({name for sharding in SHARDINGS.values() for name in sharding.fields}),
)
_written_from = attrgetter(*_WRITTEN_FROM)


@dataclass(frozen=True, eq=False)
class Outline:
    """The passages that hold for any batch and length."""

    loading: Passage
    microbatches: tuple[Passage, ...]  # one for each turn
    release: Passage
    saving: Passage


_outlines: MemoryCache[Outline] = MemoryCache(1024)
_updates: MemoryCache[tuple[Passage, Passage]] = MemoryCache(2048)


def outline_of(sharding: Sharding) -> Outline:
    turns = sharding.turns()
    key = sharding.passes, sharding.layout, _written_from(sharding.run)
    if outline := _outlines.get(key):
        return outline
    release = _release_of(sharding.passes.release)
    microbatches = tuple(written(_microbatch, sharding, turn) for turn in turns)
    return _outlines.put(key, Outline(written(sharding.load), microbatches, release, written(sharding.save)))


@lru_cache(maxsize=256)
def _release_of(template: object) -> Passage:
    return written(Writer.run, template)


def _microbatch(program: Writer, sharding: Sharding, turn: Turn) -> None:
    pinned = min(_CHECKPOINTS_ON_GPU, sharding.passes.depth) * offloads_checkpoints(sharding.run)
    program.run(sharding.passes.block_inputs(pinned))
    # A pair's other side runs forward before this one, and backward after it.
    passes, task = sharding.passes, TASKS.get(sharding.run.task)
    has_other_side = task is not None and task.sides > 1
    for visit in program.each(passes.forward * has_other_side):
        program.run(visit.playing().again)
    sharding.microbatch(program, turn)
    for visit in program.each(passes.backward * has_other_side):
        program.run(visit.playing().again)
    if has_other_side:
        program.run(passes.release)
    program.run(sharding.passes.block_inputs(-pinned))
    if not turn.last:
        program.run(sharding.passes.release)


def offloads_checkpoints(run: Scenario) -> bool:
    return run.offload_checkpoints and run.checkpointing


def updates_of(sharding: Sharding, outline: Outline) -> tuple[Passage, Passage]:
    """The first optimizer step, and a later one."""
    key = outline, sharding.optimizer
    return _updates.get(key) or _updates.put(key, (written(sharding.update, True), written(sharding.update, False)))


def training_program(
    sharding: Sharding,
    sizes: Sizes,
    workspace_bytes: int,
    resident: tuple[Buffer, ...],
    generation: tuple[Passage, ...],
    evaluation: tuple[Passage, ...],
) -> Program:
    """`resident` is what else comes once the model is loaded, and stays."""
    outline = outline_of(sharding)
    first_update, update = map(sizes.sized, updates_of(sharding, outline))
    microbatches = [sizes.sized(passage) for passage in outline.microbatches]
    release = sizes.sized(outline.release)
    opening = sizes.sized(outline.microbatches[0], workspace_bytes)
    steady = (*microbatches, update, release)
    sections = [
        Section(LOADING, (outline.loading, *[written(Writer.allocate, own) for own in resident])),
        Section(FIRST_STEP, (opening, *microbatches[1:][-1:], first_update, release)),
        *[Section(GENERATION, generation)] * bool(generation),
        Section(STEADY_STEP, steady),
    ]
    if evaluation:
        sections.append(Section(EVALUATION, evaluation))
    if sharding.run.saves != "none":
        sections.append(Section(SAVING, (outline.saving,)))
    if evaluation:  # it leaves the cache in another shape
        sections.append(Section(NEXT_STEP, steady))
    return tuple(sections)
