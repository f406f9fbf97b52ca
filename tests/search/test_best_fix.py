"""The fix that is named beside Does not fit."""

import shlex
import time
from collections import deque

import pytest

import calc
from calc.report.advice import NO_FIX, fix_outcome
from calc.search.fix import best_fix
from calc.ui import crowd
from tests.test_cli import run
from tests.ui.support import Visit

LARGE_BATCH = "--model llama-3.1-8b --gpu rtx-4090 --method lora --micro-batch 8 --tokens 1B"


@pytest.mark.parametrize(
    "flags",
    [LARGE_BATCH, "--model llama-3.1-8b --gpu l4 --host-ram-gib 16", "--kind inference --model llama-3.3-70b"],
)
def test_the_flags_that_the_command_names_make_it_fit(flags):
    report = run("estimate", *flags.split()).stdout
    assert report.startswith("Won't run" if "inference" in flags else "Does not fit")
    (fix,) = [line.split("fix: ")[1] for line in report.splitlines() if line.startswith(("Best fix: ", "A fix: "))]
    assert run("estimate", "--check", *flags.split(), *shlex.split(fix)).exit_code == 0


def test_the_time_of_a_run_that_cannot_happen_is_marked():
    assert "Time and cost, if it fitted" in run("estimate", *LARGE_BATCH.split()).stdout
    fitting = run("estimate", "--model", "gpt2", "--tokens", "1B").stdout
    assert "Time and cost" in fitting and "if it fitted" not in fitting and "fix:" not in fitting
    visit = Visit(model="llama-3.1-8b", tab="Workings")
    assert visit.metric("Cost").delta == visit.metric("Step time").delta == "if it fitted"


def test_a_service_keeps_its_engine_and_loses_no_more_than_it_must():
    fix = best_fix(calc.Scenario(kind="inference", model="llama-3.3-70b"))
    assert list(fix.option.changes) == ["quantization"] and "alters the result" in fix_outcome(fix)


def test_a_mac_gets_the_largest_format_that_fits():
    fix = best_fix(calc.Scenario(kind="inference", model="llama-3.1-8b", gpu="m4-16gb"))
    assert fix.option.changes == {"quantization": "q8_0"}


def test_on_a_crowded_server_the_search_waits_for_a_click(monkeypatch):
    monkeypatch.setattr(crowd, "_runs", deque((time.monotonic() + 600, other) for other in "abc"))
    visit = Visit("serving", model="llama-3.3-70b", tab="Workings")
    assert "Best fix" not in visit.text()
    assert "Fits" in visit.press("Find the best fix").press("Apply the fix").text("success")


def test_where_nothing_fits_the_page_leads_to_other_cards():
    visit = Visit("serving", model="deepseek-v3", gpu="dgx-spark", host_ram_gib=32, tab="Workings")
    assert NO_FIX in visit.text()
    assert visit.press("Try every GPU").link["tab"] == "Sweep" and visit.app.dataframe
