"""PyTorch's errors. c10/cuda/CUDACachingAllocator.cpp words the message, and each version a little differently."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from calc.diagnosis import remedies
from calc.diagnosis.log import Log, compiled, last_digit_of, size_of
from calc.diagnosis.places import PLACE_NAMES, Whereabouts, whereabouts
from calc.diagnosis.result import Cause, Diagnosis
from calc.models.presets import all_presets
from calc.units import GIB, MIB, format_bytes

_OPENING = (
    r"(?:cuda|hip|xpu|npu|musa) out of memory\W{0,3} tried to allocate|mps backend out of memory"
    r"|would exceed allowed memory|would exceed per_process_memory_fraction|tried to allocate (?=SIZE \W{1,2} gpu)"
)
_LONGEST_MESSAGE, _MOST_MESSAGES = 4000, 512
_SEGMENT_STEP = 2 * MIB  # the message gives the segment, which is the tensor rounded up to this
_SHARED_SEGMENT = 20 * MIB  # any tensor under 10 MiB asks for this, or for less
_MOST_CONTEXT = 2 * GIB  # outside torch's counters, with NCCL (calc/device/fit.py)
# Shares of the card, chosen and not fitted. Below these a full card is the cause, whatever else the log shows.
_TELLING_SHARE, _SPARE_SHARE, _SMALL_REQUEST = 0.1, 0.05, 0.01

Finding = tuple[Cause, str, tuple[str, ...]]
BY_PLACE: dict[str | None, Finding] = {
    "saving": ("saving", "Saving gathers more than the card has room for", remedies.SAVING),
    "gathering": ("evaluation", "Evaluation keeps every row's logits for compute_metrics", remedies.GATHERING),
    "evaluation": ("evaluation", "Evaluation needs more than the card has left", remedies.EVALUATION),
    "generation": ("kv_cache", "Generating a step's completions needs more than is left", remedies.ROLLOUTS),
    "loading": ("loading", "The model does not fit as it is loaded", remedies.LOADING),
    "start": ("other_process", "The card was full before this process used it", remedies.OTHER_PROCESS),
    "pinning": ("host_ram", "Pinned host RAM ran out, and not the GPU", ("Turn off pin_memory, or offload less.",)),
    "loss": ("logits", "The logits, a score for each token and each word, are too large", remedies.LOGITS),
    "attention": ("activations", "Attention's activations are too large", remedies.ATTENTION),
    "cache": ("kv_cache", "Generation's KV cache has filled the card", remedies.GENERATION),
    "optimizer": (
        "states",
        "The weights, gradients and optimizer states don't fit, so a smaller batch won't help",
        remedies.STATES,
    ),
    "backward": ("activations", "The backward pass ran out, most likely from activations", remedies.ACTIVATIONS),
    "forward": ("activations", "The activations most likely filled the card", remedies.ACTIVATIONS),
    None: ("unknown", "The card is full, and the log does not say with what", remedies.UNKNOWN),
}
_BEFORE_FRAGMENTATION = ("saving", "gathering", "loading")  # these grow until they fail on any allocator


@dataclass(frozen=True)
class Message:
    gpu: int | None
    printed_request: str | None
    total: int | None
    free: int | None
    allocated: int | None
    reserved: int | None
    allowed: int | None
    this_process: int | None  # with its context
    processes: tuple[int, ...]  # in a container this process is among them, under its id on the host

    @property
    def request(self) -> int | None:
        return size_of(self.printed_request) if self.printed_request else None

    @property
    def others(self) -> int | None:
        """What other processes hold, whether or not the driver lists them."""
        if self.total is None or self.free is None or self.reserved is None:
            return None
        used = self.total - self.free
        # Under WSL and in some containers, the process's own figure is 0 or absurd.
        candidates = (self.this_process,) if self.this_process else self.processes
        held = min((size for size in candidates if self.reserved <= size <= self.total), default=None)
        is_only_a_guess = not self.this_process and len(candidates) == 1
        if held is None or (is_only_a_guess and held > self.reserved + self.total / 4):
            held = self.reserved + _MOST_CONTEXT
        return max(used - held, 0)


def read(log: Log) -> Iterator[Diagnosis]:
    starts = [found.start() for found in islice(compiled(_OPENING).finditer(log.squeezed), _MOST_MESSAGES)]
    spans = pairwise([*starts, len(log.squeezed)])
    messages = [_message(log.part(start, min(end, start + _LONGEST_MESSAGE))) for start, end in spans]
    if not messages:
        return
    if log.find("tried to allocate more than 1eb"):
        reason = "The request is absurd, so this is a fault and not a full card."
        remedy = "Look for an earlier error: ranks that are out of step in a collective read garbage as a size."
        yield Diagnosis("unknown", reason, {"source": "pytorch"}, (remedy,))
        return
    # An issue's title, or a rank that another cut short, holds only the start of a message.
    message = next((message for message in messages if message.reserved is not None), messages[0])
    where = whereabouts(log)
    cause, reason, fixes = _finding(message, where)
    if log.find("would exceed per_process_memory_fraction"):  # from torch 2.13, before it asks the driver
        cause, reason, fixes = "unknown", "The process hit its own cap, and not the card's", remedies.CAPPED
    failed = sorted({each.gpu for each in messages if each.gpu is not None})
    observed = {
        "source": where.engine or "pytorch",
        "place": PLACE_NAMES.get(where.place or ""),
        "gpu": message.gpu,
        "failed_gpus": failed if len(failed) > 1 else None,
        "requested_bytes": message.request,
        "total_bytes": message.total,
        "free_bytes": message.free,
        "allocated_bytes": message.allocated,
        "reserved_bytes": message.reserved,
        "allowed_bytes": message.allowed,
        "other_process_bytes": message.others if cause == "other_process" else None,
    }
    yield Diagnosis(cause, f"{reason}.{_request_sentence(message)}", observed, fixes, (), _request_range(message))


def read_without_sizes(log: Log) -> Iterator[Diagnosis]:
    """From CUDA itself, from a library that allocates outside PyTorch, or cut short."""
    if log.find(r"some modules are dispatched on the cpu or the disk"):
        reason = "The quantised model does not fit on the GPU, so part of it would be left on the CPU."
        fixes: tuple[str, ...] = (
            "Check with nvidia-smi that the card is empty.",
            "Load in 4 bits, on more GPUs, or on a larger one.",
        )
        yield Diagnosis("loading", reason, {"source": "pytorch", "place": PLACE_NAMES["loading"]}, fixes)
    elif log.find(
        r"(cuda|hip|\[cuda\]) (runtime )?(error\W{0,2}(2\W{0,2})?|:)? out of memory|cuda_error_out_of_memory"
        r"|(cublas|cudnn|cusolver)_status_alloc_failed|torch\.(cuda\.)?outofmemoryerror|cudaerrormemoryallocation"
        r"|oom when allocating|resource_exhausted: out of memory"
    ):
        where = whereabouts(log)
        cause, reason, fixes = _by_place(where)
        observed = {"source": where.engine or "cuda", "place": PLACE_NAMES.get(where.place or "")}
        yield Diagnosis(cause, f"{reason}. This error gives no sizes.", observed, fixes)


def _message(text: Log) -> Message:
    request = text.find("tried to allocate SIZE") or text.find("requested (?:size)?: SIZE")
    allocated = text.size("SIZE already allocated", "SIZE is allocated by pytorch", "(?:mps|currently) allocated: SIZE")
    # The oldest messages call the unused part cached, the middle ones give the sum, and the newest the part again.
    unused = text.size("SIZE is reserved by pytorch but unallocated", r"free; SIZE cached")
    reserved = allocated + unused if allocated is not None and unused is not None else text.size("SIZE reserved in")
    total = text.size(
        "total capaci?ty of SIZE", "SIZE total capacity", "(?:max allowed|device limit|device total): SIZE"
    )
    return Message(
        gpu=text.count(r"[gxn]pu COUNT (?:;|has)"),
        printed_request=request[1] if request else None,
        total=total if total and total > 0 else None,
        free=text.size("of which SIZE is free", "SIZE free;", r"according to cuda\): SIZE"),
        allocated=allocated,
        reserved=reserved,
        allowed=text.size("SIZE allowed;"),
        this_process=text.size("this process has SIZE"),
        processes=tuple(size_of(size) for size in compiled(r"process \d{1,9} has SIZE").findall(text.squeezed)),
    )


def _finding(message: Message, where: Whereabouts) -> Finding:
    if found := _by_figures(message, where):
        return found
    request, total = message.request or 0, message.total or 0
    place = where.place
    if place in ("loss", "attention") and 0 < request < _SMALL_REQUEST * total:  # it only happened to come last
        place = "forward"
    shape = _logits_shape(message)
    if shape and place in (None, "forward", "backward") and not where.engine:
        cause, reason, fixes = BY_PLACE["loss"]
        return cause, f"{reason}: the request is the size of {shape} in fp32", fixes
    if place is None and not where.engine and total and request >= _SPARE_SHARE * total:
        return (
            "activations",
            "One large tensor did not fit, most likely an activation or the logits",
            remedies.ACTIVATIONS,
        )
    return _by_place(where._replace(place=place))


def _by_place(where: Whereabouts) -> Finding:
    if where.engine and where.place == "loading":
        return "loading", "The weights alone don't fit", remedies.SERVED_WEIGHTS
    if where.engine and where.place == "kv_cache":
        return "kv_cache", "The KV cache was sized for more than is free", remedies.beside_the_cache(where.engine)
    if where.engine and where.place != "start":
        reason = "The weights and the KV cache leave too little for a step's working memory"
        return "activations", reason, remedies.beside_the_cache(where.engine)
    cause, reason, fixes = BY_PLACE.get(where.place, BY_PLACE[None])
    return cause, reason, remedies.GENERATION if where.generates and cause in ("activations", "logits") else fixes


def _by_figures(message: Message, where: Whereabouts) -> Finding | None:
    """Where the run's own tensors would have had room."""
    total, free, request, others = message.total, message.free, message.request, message.others
    if total is None or free is None or request is None or others is None or message.allocated is None:
        return None
    contexts = [size for size in message.processes if size < GIB]
    if others + free >= request > free:
        if len(contexts) >= 3 and sum(contexts) >= others / 2:
            reason = f"{len(contexts)} other processes, most likely this run's ranks, hold a context on this GPU"
            return "other_process", reason, remedies.STRAY_RANKS
        if others >= _TELLING_SHARE * total:
            return "other_process", f"Another process holds about {format_bytes(others)}", remedies.OTHER_PROCESS
    if message.allowed and (message.reserved or 0) + request > message.allowed and free > request:
        reason = f"The process is capped at {format_bytes(message.allowed)}, and the card has more"
        return "unknown", reason, remedies.CAPPED
    if free > request + _TELLING_SHARE * total:
        reason = "The card had room, and the driver refused all the same"
        first = "On Windows or WSL, GPU memory must be backed by RAM or the page file: enlarge them."
        return "unknown", reason, (first, "Elsewhere, look for a process that took the card for a moment.")
    stranded = (message.reserved or 0) - message.allocated
    is_fragmented = stranded >= _TELLING_SHARE * total and stranded + free - request >= _SPARE_SHARE * total
    if is_fragmented and where.place not in _BEFORE_FRAGMENTATION and not where.engine:
        reason = f"Memory is fragmented: PyTorch holds {format_bytes(stranded)} unused, in pieces that are too small"
        return "fragmentation", reason, remedies.FRAGMENTATION
    return None


def _request_range(message: Message) -> tuple[float, float] | None:
    request = message.request or 0
    if not message.printed_request or request <= _SHARED_SEGMENT:
        return None
    rounding = last_digit_of(message.printed_request) / 2
    return request - rounding - _SEGMENT_STEP + 1024, request + rounding


def _logits_shape(message: Message) -> str | None:
    """A preset's vocabulary times a power of two, which a large request seldom is by chance."""
    low, high = _request_range(message) or (0, 0)
    if low < GIB:
        return None
    configs = (preset.config.get("text_config", preset.config) for preset in all_presets().values())
    # A round vocabulary gives sizes that any activation may have.
    vocabularies = {config.get("vocab_size", 0) for config in configs}
    for vocabulary in sorted(size for size in vocabularies if size % 4096):
        for tokens in (2**power for power in range(10, 21)):
            if low <= 4 * tokens * vocabulary <= high:
                return f"{tokens:,} tokens x {vocabulary:,} words"
    return None


def _request_sentence(message: Message) -> str:
    if message.request is None:
        return ""
    sentence = f" A request for {format_bytes(message.request)} failed"
    if message.total and message.allocated is not None:
        sentence += f", with {format_bytes(message.allocated)} of {format_bytes(message.total)} in tensors"
    return f"{sentence}."
