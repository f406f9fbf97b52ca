"""A script that measures its own pieces on the virtual card, and prints what it saw."""

import json
import textwrap
from collections import Counter

from tests.support.playing import play

_START = """
import collections, json, torch
from vramplan_calc.dryrun.hook.playing import PLAY

seen = {}

def work():
    return sum((span.work for span in PLAY.card.timeline.spans), collections.Counter())

def measure(name, action):
    before, work_before = torch.cuda.memory_allocated(), work()
    torch.cuda.reset_peak_memory_stats()
    result = action()
    kept, peak = torch.cuda.memory_allocated() - before, torch.cuda.max_memory_allocated() - before
    seen[name] = {"kept": kept, "peak": peak, **(work() - work_before)}
    return result

def error_of(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""


def measured(script, **options):
    """What was played, and what the script put into `seen`. A kind of work that a piece lacks reads as 0."""
    played = play(_START + textwrap.dedent(script) + '\nprint("SEEN", json.dumps(seen))', steps=None, **options)
    seen = json.loads(played.printed.partition("SEEN")[2].splitlines()[0])
    return played, {name: Counter(value) if isinstance(value, dict) else value for name, value in seen.items()}


def texts(played, code):
    return {finding["text"] for finding in played.findings(code)}
