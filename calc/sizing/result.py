"""What `calc.size` returns, and its tables as text."""

from dataclasses import dataclass, field

from calc.models.hub import Repo
from calc.models.inventory import Inventory
from calc.report import html as notebook
from calc.report import palette
from calc.results.records import Record
from calc.scenario import Scenario
from calc.units import GIB, MIB, format_bytes

DTYPE_TITLES = {"fp32": "fp32", "fp16": "fp16/bf16", "int8": "int8", "int4": "int4"}
SIZE_HEADER = ("dtype", "Largest layer", "Total size", "Training with Adam")
STAGE_HEADER = ("dtype", "Model", "Gradients", "Backward", "Optimizer step")
QUANTISED_HEADER = ("Format", "Total", "Quantised weights", "Scales", "Left unquantised", "Bits per parameter")


@dataclass(frozen=True)
class Stages(Record):
    model_bytes: int
    gradients_bytes: int
    backward_bytes: int
    optimizer_step_bytes: int


@dataclass(frozen=True)
class DtypeSize(Record):
    total_bytes: int
    largest_layer_bytes: int
    training_bytes: int | None  # None for integers, which can't be trained
    stages: Stages | None


@dataclass(frozen=True)
class QuantisedSize(Record):
    total_bytes: int
    quantised_bytes: int
    scales_bytes: int
    unquantised_bytes: int


@dataclass(frozen=True)
class SizeResult(Record):
    model: str
    library: str
    architecture: str
    parameters: int
    largest_layer: str
    dtypes: dict[str, DtypeSize]
    accelerate: dict[str, DtypeSize] | None  # None where accelerate can't build the model
    quantised: dict[str, QuantisedSize]
    notes: tuple[str, ...]
    _differences: tuple[str, ...] = field(repr=False)  # from accelerate's table; also among the notes
    _inventory: Inventory = field(repr=False, compare=False)
    _repo: Repo | None = field(repr=False)
    _training: Scenario | None = field(repr=False)  # the 16-bit row's

    def _repr_html_(self) -> str:
        totals = {
            DTYPE_TITLES[dtype]: (row.total_bytes, palette.COLOURS["weights"]) for dtype, row in self.dtypes.items()
        }
        return notebook.card(
            f"{self.model}: {self.parameters:,} parameters",
            notebook.table(SIZE_HEADER, size_rows(self.dtypes)),
            notebook.bars(totals, format_bytes, "The weights in each dtype"),
            notebook.remarks(self.notes),
        )


def format_size(size: int | None) -> str:
    """Two decimals, as accelerate prints them."""
    if size is None:
        return "N/A"
    units = ((2**40, "TiB"), (GIB, "GiB"), (MIB, "MiB"))
    unit, name = next(((unit, name) for unit, name in units if size >= unit), (2**10, "KiB"))
    return f"{size / unit:.2f} {name}"


def size_rows(table: dict[str, DtypeSize]) -> list[tuple[str, ...]]:
    return [
        (DTYPE_TITLES[dtype], *map(format_size, (row.largest_layer_bytes, row.total_bytes, row.training_bytes)))
        for dtype, row in table.items()
    ]


def stage_rows(table: dict[str, DtypeSize]) -> list[tuple[str, ...]]:
    return [
        (DTYPE_TITLES[dtype], *map(format_size, row.stages.to_dict().values() if row.stages else (None,) * 4))
        for dtype, row in table.items()
    ]


def quantised_rows(result: SizeResult) -> list[tuple[str, ...]]:
    return [
        (name, *map(format_size, row.to_dict().values()), f"{8 * row.total_bytes / max(result.parameters, 1):.2f}")
        for name, row in result.quantised.items()
    ]
