"""What an engine answers: the memory of its fullest GPU, and where the weights lie."""

from dataclasses import dataclass

from calc.hardware.gpus import Gpu
from calc.results.records import ByteRange, Verdict
from calc.units import GIB

# With tensor parallel, each GPU holds the buffers of NCCL and of the all-reduce kernel outside torch. In vLLM's logs on
# H100s (llm-d-planner), they raise the memory outside torch from 0.25 to 2.1 GiB.
COLLECTIVE_BYTES = int(1.85 * GIB)


@dataclass(frozen=True)
class Placed:
    """Where an accelerate device map, or llama.cpp, puts a module."""

    module: str
    device: str  # a GPU's number, cpu or disk
    bytes: int


@dataclass(frozen=True)
class Spill:
    """The bytes of weights that are not on a GPU."""

    in_ram: int = 0  # whole layers
    on_disk: int = 0
    experts_in_ram: int = 0  # the experts of layers that are otherwise on a GPU


@dataclass(frozen=True)
class Placement:
    """Where one replica keeps its weights. It is empty for an engine that keeps them all on its GPUs."""

    modules: tuple[Placed, ...] = ()
    spill: Spill = Spill()


@dataclass(frozen=True)
class Memory:
    """The bytes of the fullest GPU, with the engine's options as they stand.

    An engine's defaults follow the card and the batch, so `needed` and `concurrency` may not hold on another card or
    for another batch. `calc.serving.limits` starts from them, and finds the figures that do.
    """

    verdict: Verdict
    weights: int
    cache: int  # for the whole batch, with the engine's padding
    working: int
    overhead: int  # the CUDA context, libraries' buffers and graphs
    pool: int  # the room for caches
    concurrency: float  # the sequences that the pool holds
    device: ByteRange
    needed: int  # what the card must have for `fits`
    limit: int | None = None  # max_memory's limit, where it is under what the card could give; it excludes `overhead`
    card: Gpu | None = None  # the fullest card, where the cards may differ
    device_map: tuple[Placed, ...] = ()
    full_request: int = 0  # in a pool, the cache of one request that fills the context
    full_concurrency: float = 0  # how many such requests the pool holds
    state_blocks: int = 0  # vLLM's blocks, for a model with recurrent layers
