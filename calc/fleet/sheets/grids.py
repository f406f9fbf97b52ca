"""The cells of a CSV or xlsx file, within limits."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from calc.configs.documents import MAX_BYTES, decode, unfenced
from calc.errors import InputError
from calc.fleet.format import MAX_WORKLOADS
from calc.fleet.sheets.columns import unescaped

MAX_UNPACKED_BYTES = 8 * 2**20
MAX_COLUMNS = 200
MAX_TABS = 20
MAX_FILLED_ROWS = 2 * MAX_WORKLOADS + 100  # room for titles, notes and repeated headers
_EXCEL_ROWS = 2**20
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,2})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')


class Uncalculated:
    """A formula whose value the file does not hold."""


@dataclass(frozen=True)
class Grid:
    rows: dict[int, list[Any]]  # those that hold something, by the number that a spreadsheet shows; None is empty
    delimiter: str = ""
    tab: str = ""


def grids_of(content: bytes, name: str) -> list[Grid]:
    """Every way to read the file: one for each tab, or for each delimiter."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{name} is larger than 1 MB, which is the limit.")
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or password-protected Excel file. Save it as plain xlsx or as CSV.")
    if not content.startswith(b"PK\x03\x04"):
        return list(_text_grids(content, name))
    try:
        with warnings.catch_warnings(action="ignore"):
            return _tabs(content, name)
    except InputError:
        raise
    except Exception:  # openpyxl lets out whatever zipfile, zlib and the XML parser raise.
        raise InputError(f"{name} is damaged, or is not an xlsx file. Save it again as xlsx or as CSV.") from None


def _filled(rows: Iterable[Sequence[Any]], name: str) -> dict[int, list[Any]]:
    filled = {}
    for number, row in enumerate(islice(rows, _EXCEL_ROWS), 1):
        cells = [(cell.strip() or None) if isinstance(cell, str) else cell for cell in row[:MAX_COLUMNS]]
        if cells.count(None) < len(cells):
            filled[number] = cells
        if len(filled) > MAX_FILLED_ROWS:
            raise InputError(f"{name} has too many rows. A plan holds at most {MAX_WORKLOADS:,} workloads.")
    return filled


def _text_grids(content: bytes, name: str) -> Iterator[Grid]:
    try:
        text = unfenced(decode(content, name))
    except InputError:
        raise InputError(f"{name} is neither CSV nor xlsx.") from None
    for delimiter in (delimiter for delimiter in ",;\t|" if delimiter in text):
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            yield Grid(
                _filled(([unescaped(cell.strip()) for cell in row[:MAX_COLUMNS]] for row in reader), name), delimiter
            )
        except csv.Error:
            raise InputError(f"{name} can't be read at line {reader.line_num}. Look for a missing quote.") from None


def _tabs(content: bytes, name: str) -> list[Grid]:
    from openpyxl import load_workbook

    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB. Keep only the workloads' tab.")
    if any(b"<!ENTITY" in archive.read(member).replace(b"\0", b"") for member in archive.infolist()):
        raise ValueError("no spreadsheet declares XML entities")
    books = [
        load_workbook(io.BytesIO(content), read_only=True, data_only=only, keep_links=False) for only in (True, False)
    ]
    grids = []
    for values, formulas in islice(zip(books[0].worksheets, books[1].worksheets, strict=True), MAX_TABS):
        if values.sheet_state != "visible":
            continue
        xml = archive.read(values._worksheet_path)
        rows = _filled(_rows(values, formulas if re.search(rb"<(\w+:)?f[ >]", xml) else None), name)
        _fill_merged(rows, xml)
        grids.append(Grid(rows, tab=values.title))
    return grids


def _rows(values: Any, formulas: Any) -> Iterator[Sequence[Any]]:
    values.reset_dimensions()  # some writers state a wrong size
    if formulas is None:
        yield from values.iter_rows(values_only=True)
        return
    formulas.reset_dimensions()
    for cells, written in zip(values.iter_rows(), formulas.iter_rows(), strict=True):
        yield [
            Uncalculated if source.data_type == "f" and cell.value is None and cell.data_type == "n" else cell.value
            for cell, source in zip(cells[:MAX_COLUMNS], written, strict=False)
        ]


def _fill_merged(rows: dict[int, list[Any]], xml: bytes) -> None:
    """A cell that is merged down several rows, as a team's often is, counts for each of them."""
    from openpyxl.utils import column_index_from_string

    for letters, first, last in _MERGED.findall(xml)[:MAX_FILLED_ROWS]:
        column, source = column_index_from_string(letters.decode()) - 1, rows.get(int(first), [])
        for row in (rows[number] for number in rows if int(first) < number <= int(last)):
            if column < len(source):
                row += [None] * (column + 1 - len(row))
                row[column] = source[column]
