"""One replica of a served model: what every engine is asked, and what it answers."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate

from calc.hardware.gpus import Gpu
from calc.models.checkpoints import Checkpoint
from calc.models.source import Model
from calc.results.records import ByteRange, Verdict
from calc.scenario import Scenario
from calc.serving.cache import CacheFormat
from calc.serving.cache_layout import CacheLayout, Layers
from calc.serving.checkpoint import loaded_weights
from calc.serving.weights import LoadedWeights, Loading
from calc.units import GIB

# Outside torch, for each GPU with tensor parallel: NCCL's and the all-reduce kernel's buffers. From vLLM's logs on
# H100s (llm-d-planner), where non-torch memory rises from 0.25 to 2.1 GiB.
COLLECTIVE_BYTES = int(1.85 * GIB)


@dataclass(frozen=True)
class Deployment:
    """`context` and the split are the scenario's, until a search for what would fit varies them."""

    scenario: Scenario
    model: Model
    gpu: Gpu
    layout: CacheLayout
    loading: Loading
    storage: CacheFormat
    checkpoint: Checkpoint | None  # only where its headers decide the weights' size
    context: int
    stages: int  # pipeline parallel
    draft: "Deployment | None" = None  # a draft that is a model of its own
    mean: int | None = None  # a request's tokens, where a pool gives each only what it needs
    least_context: int = 0  # what real requests need, where we had to choose a shorter context for it to start
    extra_bytes: int = 0  # taken from a pool, or given to it, to weigh a doubt

    @property
    def length(self) -> int:
        """The tokens in each sequence of the batch."""
        return min(self.context, self.mean or self.context)

    @property
    def ranks(self) -> int:
        return self.loading.ranks

    @property
    def joined(self) -> int:
        """Replicas that share one set of experts, and so take their steps together."""
        return self.loading.expert_ranks // self.ranks

    @property
    def sequences(self) -> int:
        """Those of the batch that the scheduler lets run at once. Only the engines with a pool have a cap."""
        cap = self.scenario.max_sequences if self.loading.engine == "vllm" else None
        return min(self.scenario.batch, cap or self.scenario.batch)

    @property
    def is_encoder(self) -> bool:
        return not generates(self.model)

    @property
    def weights(self) -> LoadedWeights:
        return loaded_weights(self.model.inventory, self.loading, self.checkpoint)

    def at(self, context: int) -> "Deployment":
        return replace(self, context=context, draft=self.draft and self.draft.at(context))

    def split(self, ranks: int, stages: int) -> "Deployment":
        loading, storage = replace(self.loading, ranks=ranks), replace(self.storage, ranks=ranks)
        draft = self.draft and self.draft.split(ranks, 1)
        return replace(self, loading=loading, storage=storage, stages=stages, draft=draft)


def generates(model: Model) -> bool:
    return model.inventory.task in ("causal", "seq2seq") or bool(model.inventory.config.get("is_encoder_decoder"))


@dataclass(frozen=True)
class Scheduling:
    """How an engine fills a step."""

    budget: int  # tokens
    most_sequences: int
    mixes: bool  # prompts and decodes share a step; otherwise decodes stall while prompts are read
    graph_tokens: float  # a larger step is launched from Python, kernel by kernel
    overlaps_stages: bool  # each stage of a pipeline works on its own part of the batch


@dataclass(frozen=True)
class Spill:
    """Weights that are not on a GPU."""

    in_ram: int = 0  # whole layers
    on_disk: int = 0
    experts_in_ram: int = 0  # of layers that are otherwise on a GPU


@dataclass(frozen=True)
class Stage:
    """The layers of one pipeline stage."""

    weights: int
    layers: Layers
    depth: int
    first: bool
    last: bool


@lru_cache(maxsize=512)
def pipeline(weights: LoadedWeights, layout: CacheLayout, count: int) -> tuple[Stage, ...]:
    """Equal shares of the layers. Spare ones go to the stages before the last, as in vLLM's get_pp_indices."""
    depth = len(weights.blocks)
    sizes = [depth // count + (count - 1 - depth % count <= index < count - 1) for index in range(count)]
    stages = []
    for index, (end, size) in enumerate(zip(accumulate(sizes), sizes, strict=True)):
        first, last = index == 0, index == count - 1
        held = sum(weights.blocks[end - size : end]) + first * (weights.embedding + weights.rest)
        held += last * (weights.head or (not first) * weights.embedding)
        stages.append(Stage(held, layers_between(layout, depth, end - size, end), size, first, last))
    return tuple(stages)


@lru_cache(maxsize=512)
def distinct_stages(weights: LoadedWeights, layout: CacheLayout, count: int) -> tuple[Stage, ...]:
    return tuple(dict.fromkeys(pipeline(weights, layout, count)))


@lru_cache(maxsize=4096)
def layers_between(layout: CacheLayout, depth: int, start: int, end: int) -> Layers:
    """The caches of blocks `start` to `end`. A few models have more than one to a block."""
    caches = len(layout.layers)
    return tuple(Counter(layout.layers[start * caches // depth : end * caches // depth]).items())


@dataclass(frozen=True)
class Placed:
    """Where an accelerate device map, or llama.cpp, puts a module."""

    module: str
    device: str  # a GPU's number, cpu or disk
    bytes: int


@dataclass(frozen=True)
class Memory:
    """Of the fullest GPU."""

    verdict: Verdict
    weights: int
    cache: int  # for the whole batch, with the engine's padding
    working: int
    overhead: int  # the context, libraries' buffers and graphs
    pool: int
    concurrency: float
    device: ByteRange
    needed: int  # what the card must have for `fits`
    limit: int | None = None  # max_memory's, where it is under what the card could give; it leaves out `overhead`
    card: Gpu | None = None  # where the cards differ
    full_request: int = 0  # in a pool: the cache of one request that fills the context
    full_concurrency: float = 0  # and how many of those it holds
    state_blocks: int = 0  # vLLM's blocks, for a model with recurrent layers
