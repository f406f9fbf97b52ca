"""What a report is made of. Every text here is plain: each renderer escapes it, so that a user's text stays text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from calc.hardware.gpus import Gpu
from calc.results.records import Verdict
from calc.units import format_bytes


@dataclass(frozen=True)
class Figure:
    """One labelled figure, which the page shows as a metric and the other views as a row."""

    label: str
    value: str
    remark: str = ""  # a few words beside the value, such as its range
    explanation: str = ""  # whole sentences, for a view that has room for them


@dataclass(frozen=True)
class Figures:
    title: str
    rows: Sequence[Figure]

    def __bool__(self) -> bool:
        return bool(self.rows)


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    explanations: Sequence[str] = ()  # one for each row, for a view that has room for them

    @classmethod
    def of_records(cls, title: str, records: Sequence[Mapping[str, str]], caption: str = "") -> "Table":
        """Each record maps the columns' headings to its cells. A cell that a record lacks is empty."""
        header = list(dict.fromkeys(heading for record in records for heading in record))
        return cls(title, header, [[record.get(heading, "") for heading in header] for record in records], caption)

    def column(self, heading: str) -> list[str]:
        return [row[self.header.index(heading)] for row in self.rows]

    def with_explanations(self) -> "Table":
        """The same table, with the explanations as its last column."""
        if not self.explanations:
            return self
        rows = [(*row, explanation) for row, explanation in zip(self.rows, self.explanations, strict=True)]
        return Table(self.title, (*self.header, "What it is"), rows, self.caption)

    def __bool__(self) -> bool:
        return bool(self.rows)


@dataclass(frozen=True)
class Sentences:
    title: str
    items: Sequence[str]
    style: Literal["bullets", "numbered", "paragraphs", "warnings"] = "bullets"

    def __bool__(self) -> bool:
        return bool(self.items)


@dataclass(frozen=True)
class Code:
    """Text to copy, such as flags or a diff. No view wraps it."""

    title: str
    text: str
    language: str | None = None

    def __bool__(self) -> bool:
        return bool(self.text)


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str  # the value, as the tables give it
    colour: str
    start: float = 0


@dataclass(frozen=True)
class Bars:
    """A chart with each bar on a line of its own."""

    title: str
    bars: Sequence[Bar]

    def __bool__(self) -> bool:
        return bool(self.bars)


@dataclass(frozen=True)
class MemoryBar:
    """A chart of parts in bytes, stacked against a card's limit."""

    title: str
    parts: Sequence[Bar]
    limit_bytes: int
    limit_label: str

    @classmethod
    def on_card(cls, title: str, parts: Sequence[Bar], gpu: Gpu) -> "MemoryBar":
        return cls(title, parts, gpu.memory_bytes, card_label(gpu))


def card_label(gpu: Gpu) -> str:
    return f"{gpu.name}: {format_bytes(gpu.memory_bytes)}"


# A block with nothing in it is false, and no view shows it. The terminal also leaves out the charts.
Block = Figures | Table | Sentences | Code | Bars | MemoryBar


@dataclass(frozen=True)
class Report:
    headline: str
    tone: Verdict | None = None  # the headline's colour, where it is a verdict
    subject: str = ""  # what was asked about, in one line
    answer: Sequence[Block] = ()  # what a reader needs in order to act
    details: Sequence[Block] = ()  # how the answer came about

    @property
    def blocks(self) -> list[Block]:
        return [block for block in (*self.answer, *self.details) if block]
