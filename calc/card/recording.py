"""What a card has seen, as the JSON of a recording. docs/reference.md describes the format."""

import base64
import zlib
from array import array
from typing import Any

from ..record.vocabulary import RECORDING_FORMAT, RECORDING_VERSION
from .card import Card
from .places import Place
from .storages import Pages


def recording_of(card: Card, ending: str, place: Place, text: str = "") -> dict[str, Any]:
    """Of the fullest card, where the process has used several."""
    ledgers = card.ledgers or {0: card.ledger(0)}
    index = max(ledgers, key=lambda index: ledgers[index].peak("reserved_bytes"))
    ledger = ledgers[index]
    peaks = {
        "peak_allocated_bytes": ledger.peak("allocated_bytes"),
        "peak_reserved_bytes": ledger.peak("reserved_bytes"),
    }
    columns = {"sizes": ledger.sizes, "streams": ledger.streams, "origins": ledger.origins, "kinds": ledger.kinds}
    spans = [
        {"phase": span.phase, "step": span.step, "first_event": span.first_events.get(index, 0), "work": span.work}
        for span in card.timeline.spans
    ]
    return {
        "format": RECORDING_FORMAT,
        "version": RECORDING_VERSION,
        **peaks,
        "steps": card.timeline.steps,
        "ending": {"reason": ending, **place._asdict(), "text": text},
        "failures": [{**place._asdict(), "text": text, "step": step} for place, text, step, _ in card.failures],
        "findings": [
            {"code": finding.code, **finding.place._asdict(), "text": finding.text, "bound_bytes": bound}
            for finding, bound in card.findings.items()
        ],
        "cards": sum(1 for ledger in ledgers.values() if ledger.sizes),
        "expandable": ledger.expandable,
        "memory_fraction": card.fraction,
        "rings": card.rings,
        "paged_bytes": card.paged_bytes,
        "host_bytes": Pages.most_on_host,
        "spans": spans,
        "origins": [{**place._asdict(), "operation": name, "within": within} for place, name, within in card.origins],
        "allocations": {name: _packed(column) for name, column in columns.items()},
        "events": _packed(ledger.events),
    }


def _packed(column: "array[int]") -> str:
    """Every machine that runs torch is little-endian."""
    return base64.b64encode(zlib.compress(column.tobytes(), 1)).decode()
