"""Knows a dry run's recording from a config, and opens its JSON. `calc.recordings` reads what is inside."""

import json
import re
from typing import Any

from calc.errors import InputError, quoted
from calc.record.vocabulary import RECORDING_FORMAT, RECORDING_VERSION
from calc.scenario import FORMAT_VERSION
from calc.units import MIB

MOST_FILE_BYTES = 32 * MIB
MOST_VALUES = 2_000_000  # A parsed value takes far more memory than its text.
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_MARK = re.compile(rb'"format"\s{0,9}:\s{0,9}"%s"' % RECORDING_FORMAT.encode())


def is_recording(content: bytes) -> bool:
    """Nothing is parsed, so one that is cut short or too large is known too."""
    return bool(_OPENING.match(content) and _MARK.search(content))


def _too_large(name: str) -> InputError:
    return InputError(
        f"The recording {quoted(name)} is too large: the limits are {MOST_FILE_BYTES // MIB} MiB and "
        f"{MOST_VALUES:,} JSON values. Record fewer --steps."
    )


def is_too_large(content: bytes) -> bool:
    return len(content) > MOST_FILE_BYTES or sum(map(content.count, (b",", b"[", b"{"))) > MOST_VALUES


def recording_json(name: str, content: bytes) -> dict[str, Any]:
    if is_too_large(content):
        raise _too_large(name)
    try:
        values = json.loads(content)
    except (ValueError, RecursionError):
        values = None
        if is_recording(content):
            raise InputError(f"The recording {quoted(name)} is damaged: it is cut short, or is not JSON.") from None
    if not isinstance(values, dict) or values.get("format") != RECORDING_FORMAT:
        raise InputError(f"{quoted(name)} is not a recording. `vramplan dry-run --record FILE` makes one.")
    version = values.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"The recording {quoted(name)} is damaged: it states no version.")
    if version > RECORDING_VERSION:
        raise InputError(
            f"The recording {quoted(name)} is of version {quoted(version)}, and this vramplan reads up to version "
            f"{RECORDING_VERSION}. Upgrade vramplan."
        )
    return values


def scenario_text(name: str, content: bytes) -> str:
    """The scenario that a Trainer's recording carries, as a saved one's JSON."""
    scenario = recording_json(name, content).get("scenario")
    if not isinstance(scenario, dict):
        raise InputError(
            f"{quoted(name)} is a recording of a script with no Trainer, and this needs a scenario. Give it alone to "
            "`vramplan estimate` or `vramplan sweep gpu`, or import it on the page."
        )
    return json.dumps({"version": FORMAT_VERSION} | scenario)
