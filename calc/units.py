"""Numbers as people type them, and as views show them."""

import math
import re
from decimal import Decimal

from calc.errors import InputError, quoted

MIB = 2**20
GIB = 2**30
DTYPE_BYTES = {"fp32": 4, "bf16": 2, "fp16": 2}

_NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)([a-z]*)")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?[a-z]*")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+[a-z]*")
_GROUPED_BY_POINTS = re.compile(r"[+-]?[1-9]\d{0,2}((\.\d{3}){2,}(,\d+)?|\.\d{3},\d+)[a-z]*")
_ONE_GROUP = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# No program ends its decimals in a zero, so a person typed this, and may have meant thousands.
POINT_IN_DOUBT = re.compile(r"[1-9]\d{0,2}\.\d\d0")
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9, "g": 10**9, "t": 10**12}
_SCALES |= {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# A "32k context" is 32,768 tokens, and machines sold with "512 GB" of RAM have 512 GiB.
LENGTH_SCALES = {"": 1, "k": 2**10, "m": 2**20}
GIB_SCALES = {"": 1, "g": 1, "gb": 1, "gib": 1, "t": 2**10, "tb": 2**10, "tib": 2**10}
_SWITCH = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(("false", "no", "off", "n", "0"), False)
# From how many seconds each is used, its size, and its name.
TIME_UNITS = ((2 * 86400, 86400, "days"), (7200, 3600, "h"), (120, 60, "min"), (1, 1, "s"))


def parse_number(value: object, scales: dict[str, int] = _SCALES) -> float:
    """Read `5e8`, `4,096`, `2,5`, `175B`, `$1.20` or `90%`."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise InputError(f"{quoted(value)} is not a number")
    if isinstance(value, str):
        value = _number_in(value, scales)
    if abs(value) > 1e30 or math.isnan(value):
        raise InputError("the number is out of range")
    return value


def _number_in(typed: str, scales: dict[str, int]) -> float:
    text = re.sub(r"(?<=\d)[\s_'](?=\d{3})|(?<=\d)\s+(?=[a-z%])", "", typed[:100].strip().lower().removeprefix("$"))
    percent = text.endswith("%")
    text = text.removesuffix("%")
    if _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    elif _GROUPED_BY_POINTS.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    found = _NUMBER.fullmatch(text)
    if not found or found[2] not in scales:
        raise InputError(f"{quoted(typed)} is not a number")
    return float(Decimal(found[1]) * scales[found[2]] / (100 if percent else 1))


def parse_amount(value: object, scales: dict[str, int] = _SCALES) -> float:
    """A number that often runs to thousands, such as a budget, where `22.000` has two readings."""
    if isinstance(value, str) and POINT_IN_DOUBT.fullmatch(_digits(value)):
        raise _two_readings(value)
    return parse_number(value, scales)


def parse_decimal(value: object) -> float:
    """A number that often has decimals, such as a price, where `2,125` has two readings."""
    if isinstance(value, str) and "," in value and _ONE_GROUP.fullmatch(_digits(value)):
        raise _two_readings(value)
    return parse_number(value)


def _digits(typed: str) -> str:
    return re.sub(r"(?i)^\$\s*|\s*gi?b?$", "", typed[:100].strip())


def _two_readings(typed: str) -> InputError:
    head, tail = re.split("[.,]", _digits(typed))
    return InputError(
        f"{quoted(typed)} could be {head}{tail} or {float(f'{head}.{tail}'):g}. Write the one that you mean"
    )


def parse_count(value: object, scales: dict[str, int] = _SCALES) -> int:
    number = parse_amount(value, scales)
    if number != int(number):
        digits = _digits(str(value))
        if _ONE_GROUP.fullmatch(digits):
            raise InputError(f"{quoted(value)} is not a whole number. For thousands, write {digits.replace('.', '')}")
        raise InputError(f"{quoted(value)} is not a whole number")
    return int(number)


def parse_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _SWITCH:
        raise InputError(f"{quoted(value)} is neither true nor false")
    return _SWITCH[word]


def format_bytes(size: float) -> str:
    for unit, name in ((2**40, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (2**10, "KiB")):
        if abs(size) >= unit:
            return f"{_three_figures(size / unit)} {name}"
    return f"{size:.0f} B" if size else "0 GiB"


def format_byte_range(low: float, high: float) -> str:
    """The unit is given once only where both ends have the same."""
    first, last = format_bytes(low), format_bytes(high)
    return f"{first.removesuffix(' ' + last.split()[-1])} to {last}"


def format_count(count: float) -> str:
    for unit, name in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * unit:  # Otherwise 999.9M would round to 1,000M.
            return f"{_three_figures(count / unit)}{name}"
    return f"{count:.0f}" if count >= 10 or count == int(count) else f"{count:.2g}"


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    for least, unit, name in TIME_UNITS:
        if seconds >= least:
            return f"{_three_figures(seconds / unit)} {name}"
    return f"{_three_figures(seconds * 1000)} ms" if seconds else "0 s"


def format_usd(usd: float | None) -> str:
    return "unknown" if usd is None else format_money(usd, "$")


def format_money(amount: float, sign: str) -> str:
    if amount >= 100:
        return f"{sign}{amount:,.0f}"
    return f"{sign}{amount:.2f}" if amount >= 0.01 or not amount else f"{sign}{amount:.2g}"


def _three_figures(number: float) -> str:
    if abs(number) >= 100:
        return f"{number:,.0f}"
    return f"{number:.1f}" if abs(number) >= 10 else f"{number:.2f}"
