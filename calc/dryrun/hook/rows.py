"""How large a dataset's rows are, and which are the largest."""

import random
import time
from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

MOST_ROWS, MOST_SECONDS = 20_000, 20  # Past either, the rows that were read stand for the rest.
_LONGEST_ROWS = 64  # Of a table too large to read whole, this many of the longest rows are read too.
_ALIKE_AFTER = 64  # Where so many rows, drawn at random, have one size, the rest are taken to have it too.
ALIKE_AFTER_BATCHES = 8  # Likewise, where so many of a loader's first batches have one size.
_SAME_SIZE = 1.01  # An image's few boxes or labels don't make it another size.


class RowSizes(NamedTuple):
    sizes: dict[int, int]  # by index, of the rows that were read
    has_largest: bool  # Whether the largest row is surely among them.


def size_of(value: Any) -> int:
    """The elements or letters in a row or a batch."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, Mapping):
        return sum(map(size_of, value.values()))
    if isinstance(value, list | tuple):
        return len(value) if value and isinstance(value[0], int | float) else sum(map(size_of, value))
    if hasattr(value, "shape"):
        return prod(value.shape)
    if hasattr(value, "getbands"):  # a PIL image
        return prod(value.size)
    if hasattr(value, "to_dict"):
        return size_of(value.to_dict())
    return sum(map(size_of, vars(value).values())) if hasattr(value, "__dataclass_fields__") else 0


def are_alike(sizes: Any) -> bool:
    return max(sizes, default=0) <= _SAME_SIZE * min(sizes, default=0)


def row_sizes(dataset: Any, collate: Callable[[Any], Any]) -> RowSizes | None:
    """None where all rows have one size. `collate` makes a batch of one row."""
    count, sizes = len(dataset), {}
    deadline = time.monotonic() + MOST_SECONDS
    for index in random.Random(0).sample(range(count), min(count, MOST_ROWS)):
        sizes[index] = size_of(collate(dataset[index]))
        if time.monotonic() > deadline or (len(sizes) == _ALIKE_AFTER < count and are_alike(sizes.values())):
            break
    if are_alike(sizes.values()):
        return None
    if len(sizes) < count and is_plain_table(dataset):
        return RowSizes(sizes | {index: size_of(collate(dataset[index])) for index in longest_rows(dataset)}, True)
    # Rows that share the greatest size were cut to it.
    return RowSizes(sizes, len(sizes) == count or list(sizes.values()).count(max(sizes.values())) > 1)


def is_plain_table(dataset: Any) -> bool:
    return type(dataset).__module__ == "datasets.arrow_dataset"


def longest_rows(dataset: Any) -> list[int]:
    """Their indices, by the tokens or letters that each holds, which Arrow counts without reading them."""
    import numpy
    import pyarrow
    from pyarrow import compute

    def lengths(column: Any) -> Any:
        if pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
            return compute.binary_length(column).fill_null(0).to_numpy()
        if pyarrow.types.is_list(column.type) or pyarrow.types.is_large_list(column.type):
            if pyarrow.types.is_struct(column.type.value_type):  # a conversation
                return numpy.array([len(str(turns)) for turns in column.to_pylist()])
            return compute.list_value_length(column).fill_null(0).to_numpy()
        return numpy.zeros(len(column))

    names = [name for name in dataset.column_names if name.endswith("_ids")] or dataset.column_names
    tables = dataset.with_format("arrow").iter(10_000)
    sizes = numpy.concatenate([sum(lengths(table[name]) for name in names) for table in tables])
    return sizes.argsort()[-_LONGEST_ROWS:].tolist()
