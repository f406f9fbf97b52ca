"""The best fix, as `vramplan estimate` and `vramplan dry-run` name it."""

from typing import Any

from calc.cli.inputs import Inputs
from calc.configs.edits import flags_for
from calc.configs.flags import as_flags
from calc.report.advice import NO_FIX, fix_outcome, fix_title
from calc.report.model import Block, Sentences
from calc.results.records import is_refused_whatever_the_room, needs_a_fix
from calc.search.fix import best_fix


def fix_blocks(result: Any, inputs: Inputs, given: dict[str, Any]) -> list[Block]:
    if not needs_a_fix(result):
        return []
    scenario, reading = inputs.scenario, inputs.reading
    fix = best_fix(scenario, reading)
    if fix is None and is_refused_whatever_the_room(result):  # The headline says what to change.
        return []
    if fix is None:
        lines = [f"{NO_FIX} `vramplan advise` says how close it gets, and `vramplan sweep gpu` tries other cards."]
    else:
        changes = fix.option.changes
        flags = flags_for(reading, given, changes, fix.option.scenario) if reading else changes
        lines = [f"{fix_title(fix)}: {as_flags(flags)}", f"{fix_outcome(fix)} `vramplan advise` gives other ways."]
    return [Sentences("", lines, "paragraphs")]
