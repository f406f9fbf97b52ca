"""Dates and durations as people and spreadsheets spell them. Where day and month could be swapped, we ask."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal

from calc.errors import InputError, quoted
from calc.units import parse_amount

DateOrder = Literal["day-first", "month-first"]
YEARS = range(2000, 2200)
HOURS_PER_YEAR = 365 * 24

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAY = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_CLOCK = re.compile(r"(.*?),?[\st](\d{1,2}):(\d\d)(?::\d\d(?:[.,]\d+)?)?\s*([ap]m)?\s*(z|utc|[+-]\d\d(?::?\d\d)?)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年]\s*(\d{1,2})[-/.月]\s*(\d{1,2})[.日]?|(\d{4})(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.])\s*(\d{1,2})\2\s*(\d{4}|\d\d)")
_DAY, _NAME, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})", r"(?P<year>\d{4}|\d\d)"
_NAMED = [
    re.compile(r"[-/.,\s]*".join(parts))
    for parts in ((_DAY, "(?:of )?", _NAME, _YEAR), (_NAME, _DAY + r"\b", _YEAR), (r"(?P<year>\d{4})", _NAME, _DAY))
]
_SERIAL_ZERO = datetime(1899, 12, 30)  # Spreadsheets count days from here.
_MINUTES_IN = {"": 60, "k": 60_000} | dict.fromkeys(("min", "mins", "minute", "minutes"), 1)
_MINUTES_IN |= dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 60) | dict.fromkeys(("d", "day", "days"), 1440)
_MINUTES_IN |= dict.fromkeys(("w", "week", "weeks"), 7 * 1440)
_MONTHS_IN = dict.fromkeys(("", "y", "yr", "yrs", "year", "years"), 12) | dict.fromkeys(("mo", "month", "months"), 1)
_WALL_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,6}):([0-5]\d)(?::([0-5]\d))?")  # a spreadsheet's, or Slurm's with days


class AmbiguousDateError(InputError):
    """The caller can ask for the order and read again."""


def parse_date(value: object, order: DateOrder | None = None) -> date:
    """A date, or a datetime where a time other than midnight is given. A time with a zone becomes UTC."""
    try:
        moment = _moment(value, order)
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
    except InputError:
        raise
    except (ValueError, OverflowError):
        raise InputError(f"{quoted(value)} is not a date. Write it as 2027-01-15") from None
    if moment.year not in YEARS:
        raise InputError(f"{quoted(str(value))} is not between the years {YEARS[0]} and {YEARS[-1]}")
    moment = moment.replace(second=0, microsecond=0)
    return moment.date() if moment.time() == time() else moment


def parse_hours(value: object) -> float:
    """Read `200`, `200 h`, `3 days` or `12:30`."""
    if isinstance(value, timedelta):
        return value / timedelta(hours=1)
    if found := _WALL_TIME.fullmatch(str(value).strip()):
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return 24 * days + hours + minutes / 60 + seconds / 3600
    return parse_amount(value, _MINUTES_IN) / (60 if isinstance(value, str) else 1)


def parse_years(value: object) -> float:
    """Read `3`, `3 years` or `36 months`."""
    return parse_amount(value, _MONTHS_IN) / (12 if isinstance(value, str) else 1)


def order_shown_by(values: Iterable[object]) -> DateOrder | None:
    """The order that dates such as 25/01/2027 give away, if they all agree."""
    found = list(filter(None, (_YEAR_LAST.match(_plain(value)) for value in values)))
    day_first, month_first = (any(int(match[part]) > 12 for match in found) for part in (1, 3))
    if day_first == month_first:
        return None
    return "day-first" if day_first else "month-first"


def opening(when: date) -> datetime:
    return when if isinstance(when, datetime) else datetime.combine(when, time())


def closing(when: date) -> datetime:
    """A deadline that is a date includes that day."""
    return when if isinstance(when, datetime) else opening(when) + timedelta(days=1)


def date_text(when: date) -> str:
    return when.isoformat(" ", "minutes") if isinstance(when, datetime) else when.isoformat()


def _plain(value: object) -> str:
    return _WEEKDAY.sub("", " ".join(str(value)[:80].lower().split()), count=1)


def _moment(value: object, order: DateOrder | None) -> datetime:
    if isinstance(value, date):
        return opening(value)
    text = _plain(value)
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _SERIAL_ZERO + timedelta(minutes=round(float(text.replace(",", ".")) * 1440))
    clock = _CLOCK.fullmatch(text)
    if not clock:
        return opening(_day(text, order))
    hour = int(clock[2])
    if clock[4]:
        hour = hour % 12 + (12 if clock[4] == "pm" else 0)
    zone = (clock[5] or "").replace("utc", "z").upper()
    return datetime.fromisoformat(f"{_day(clock[1], order)}T{hour:02}:{clock[3]}{zone}")


def _day(text: str, order: DateOrder | None) -> date:
    if found := _YEAR_FIRST.fullmatch(text):
        return date(*(int(part) for part in found.groups() if part))
    if found := _YEAR_LAST.fullmatch(text):
        first, second, year = int(found[1]), int(found[3]), _year(found[4])
        if order is None and first != second and max(first, second) <= 12 and found[2] != ".":
            raise AmbiguousDateError(
                f"{quoted(text)} could be {date(year, second, first):%d %B} or {date(year, first, second):%d %B}. "
                "Write it year first, as in 2027-01-15"
            )
        month_first = order == "month-first" or (order is None and second > 12)
        return date(year, first, second) if month_first else date(year, second, first)
    for pattern in _NAMED:
        if found := pattern.fullmatch(text):
            (month,) = (number for number, name in enumerate(_MONTHS.split(), 1) if name.startswith(found["month"]))
            return date(_year(found["year"]), month, int(found["day"]))
    raise ValueError(text)


def _year(digits: str) -> int:
    return 2000 + int(digits) if len(digits) == 2 else int(digits)
