"""The best fix, as `vramplan estimate` and `vramplan dry-run` name it."""

from typing import Any

from calc.cli.inputs import Inputs
from calc.configs.edits import as_the_tool_runs, flags_for
from calc.configs.flags import as_flags
from calc.report.model import Block, Sentences
from calc.results.records import is_refused_whatever_the_room, needs_a_fix
from calc.search.advice.best_fix import NO_FIX, best_fix
from calc.search.advice.space import Rules


def fix_blocks(result: Any, inputs: Inputs, given: dict[str, Any]) -> list[Block]:
    if not needs_a_fix(result):
        return []
    scenario, reading = inputs.scenario, inputs.reading
    fix = best_fix(scenario, Rules(adapt=as_the_tool_runs(reading, scenario) if reading else None))
    if fix is None and is_refused_whatever_the_room(result):  # The headline says what to change.
        return []
    if fix is None:
        lines = [f"{NO_FIX} `vramplan advise` says how close it gets, and `vramplan sweep gpu` tries other cards."]
    else:
        changes = fix.option.changes
        flags = flags_for(reading, given, changes, fix.option.scenario) if reading else changes
        lines = [f"{fix.title}: {as_flags(flags)}", f"{fix.outcome} `vramplan advise` gives other ways."]
    return [Sentences("", lines, "paragraphs")]
