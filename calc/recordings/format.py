"""A recording's JSON, as card/recording.py writes it and a dry run adds to it. docs/reference.md describes it."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from calc.hardware.gpus import parse_gpu
from calc.record.vocabulary import BACKWARD, ENDINGS, FINDINGS, FORWARD, INFERENCE, LOADING, OPTIMIZER
from calc.scenario import MAX_GPUS

PHASES = (LOADING, FORWARD, BACKWARD, OPTIMIZER, INFERENCE)
MOST_BYTES = 2**52  # of any size, and of all that is held at once. Sums of such sizes stay exact in a float.
_LONGEST_TEXT = 1000


def _one_of(names: Any) -> AfterValidator:
    def checked(name: str) -> str:
        if name not in names:
            raise ValueError(f"it is not one of {', '.join(names)}")
        return name

    return AfterValidator(checked)


Bytes = Annotated[int, Field(ge=0, le=MOST_BYTES)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Gpus = Annotated[int, Field(ge=1, le=MAX_GPUS)]
# A file's name may hold half of a surrogate pair, which nothing can print.
Text = Annotated[str, AfterValidator(lambda text: text[:_LONGEST_TEXT].encode(errors="replace").decode())]


class _Part(BaseModel):
    """Keys that we don't know are passed over, so a later release can add some without a new version."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)


class Place(_Part):
    file: Text  # empty where no code of the user's was running
    line: Count

    @property
    def where(self) -> str:
        return place_text(self.file, self.line)


def place_text(file: str, line: int) -> str:
    return f"{file}:{line}" if file else "a library's code"


class Ending(Place):
    reason: Annotated[str, _one_of(ENDINGS)]
    text: Text


class Failure(Place):
    """One time that memory ran out."""

    text: Text
    step: Count


class Finding(Place):
    code: Annotated[str, _one_of(FINDINGS)]
    text: Text
    bound_bytes: Bytes | None


class Origin(Place):
    operation: Text
    within: Text  # the innermost function's name


class Span(_Part):
    phase: Annotated[str, _one_of(PHASES)]
    step: Annotated[int, Field(ge=1, lt=2**31)]
    first_event: Count
    work: dict[str, Annotated[float, Field(ge=0, le=1e30)]]


class Columns(_Part):
    """Each is little-endian integers, one for each allocation, in zlib and then base64."""

    sizes: str
    streams: str
    origins: str
    kinds: str


class Play(_Part):
    """How far a play got."""

    peak_allocated_bytes: Bytes
    peak_reserved_bytes: Bytes
    steps: Count
    ending: Ending


class Contents(Play):
    gpu: Annotated[str | dict[str, str | float], AfterValidator(parse_gpu)]  # as in a scenario
    gpus: Gpus
    nodes: Gpus
    cards: Gpus  # that the one process used
    versions: dict[Text, Text]
    scenario: dict[str, Any] | None = None  # a Trainer's
    first_play: Play | None = None  # It ran out of memory, and all else is of a second on a card that refused nothing.
    failures: list[Failure]
    findings: list[Finding]
    expandable: bool
    memory_fraction: Annotated[float, Field(ge=0, le=1)]
    rings: Annotated[int, Field(ge=0, le=MAX_GPUS)]
    paged_bytes: Bytes
    host_bytes: Bytes
    spans: Annotated[list[Span], Field(min_length=1)]
    origins: list[Origin]
    allocations: Columns
    events: str

    @property
    def is_whole(self) -> bool:
        """Nothing of the run is missing."""
        return self.ending.reason == "finished"

    @property
    def has_its_steps(self) -> bool:
        """The play got as far as it was asked to."""
        return self.ending.reason in ("finished", "steps", "error")
