"""The sentences that go with any estimate. Each is said once: in the headline, as a warning, or as a note."""

from typing import Any

from calc.report.model import Sentences


def warnings_block(result: Any) -> Sentences:
    """The first refusal is the headline already."""
    return Sentences("Warnings", [note.text for note in result.warnings if note not in result.refusals[:1]], "warnings")


def remarks_block(result: Any, *first: str) -> Sentences:
    """A result's `notes` begin with its warnings."""
    return Sentences("Notes", [*filter(None, first), *result.notes[len(result.warnings) :]])
