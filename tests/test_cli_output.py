"""The command, where what it prints or writes can't be taken as it is."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from calc.units import format_count
from tests.support import ROOT

PLAN = "fleet: [{name: 实验室, gpu: h100}]\nworkloads: []\n"


def run(*arguments, encoding="utf-8", **options):
    command = [sys.executable, "-m", "calc", *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONIOENCODING": encoding}, check=False, **options)


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "plan.yaml").write_text(PLAN, encoding="utf-8")
    return tmp_path / "plan.yaml"


def test_a_name_that_the_console_cannot_show_is_escaped(plan):
    done = run("plan", plan, encoding="cp1252")
    assert (done.returncode, done.stderr) == (0, b"") and rb"\u5b9e" in done.stdout


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has a device that is always full")
def test_output_to_a_full_disk_gives_a_message():
    with Path("/dev/full").open("wb") as full:
        done = run("estimate", "--model", "gpt2", "--json", stdout=full)
    assert (done.returncode, done.stderr) == (2, b"Error: The output can't be written: No space left on device.\n")


def test_a_full_disk_leaves_a_saved_plan_as_it_was(plan):
    resource = pytest.importorskip("resource")
    done = run("plan", plan, "--output", plan, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20)))
    assert done.returncode == 2 and b"can't be written" in done.stderr
    assert plan.read_text(encoding="utf-8") == PLAN and list(plan.parent.iterdir()) == [plan]


def test_a_count_that_rounds_up_takes_the_next_unit():
    assert [format_count(count) for count in (999.4e6, 999.9e6, 1e9)] == ["999M", "1.00B", "1.00B"]
