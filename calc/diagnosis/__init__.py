"""`calc.diagnose`: why a run ran out of memory, from its log."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from calc.diagnosis import engines, pytorch, system
from calc.diagnosis.comparing import compared
from calc.diagnosis.log import MAX_CHARACTERS, Log
from calc.diagnosis.result import Diagnosis
from calc.errors import InputError, quoted
from calc.scenario import Scenario, as_scenario

# One failure brings on others: a rank's error ends in NCCL's errors and kills. So the first reader that finds one wins.
_READERS = (engines.read, pytorch.read, system.read_nccl, pytorch.read_without_sizes, system.read_host)


def diagnose(text: str, scenario: Scenario | Mapping[str, Any] | None = None) -> Diagnosis:
    """The cause of an out-of-memory error in a log, and the remedies in order.

    With the run's scenario, it also finds the failed allocation in our estimate, and searches for fixes.
    """
    if not isinstance(text, str):
        raise InputError(f"Give the log's text, not {quoted(text)}.")
    log = Log.of(text)
    found = next(filter(None, (list(read(log)) for read in _READERS)), None)
    if not found:
        raise InputError(system.why_not_memory(log))
    first, *others = found
    notes = [f"The log has another error too. {other.headline} {other.remedies[0]}" for other in others]
    if len(text) > MAX_CHARACTERS:
        notes.append(f"Only the last {MAX_CHARACTERS:,} characters were read.")
    diagnosis = replace(first, notes=(*first.notes, *notes))
    if scenario is None:
        return diagnosis
    return compared(diagnosis, as_scenario(scenario))
