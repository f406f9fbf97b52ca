"""Commands that never get to the card. Few import torch, so each takes a moment."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner

from calc.cli import vramplan
from tests.support import ROOT

PYTHON = sys.executable
SEEN_BY_THE_HOOK = "The command failed at"  # Without the hook, only its status would be known.
WOULD_TRAIN = "import pathlib, time\ntime.sleep(20)\npathlib.Path('trained').touch()"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def refusal(*words):
    outcome = CliRunner().invoke(vramplan, ["dry-run", *words])
    assert outcome.exit_code == 2, outcome.output
    return outcome.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("print('done')", "never put a tensor on the GPU"),
        ("x = 1\nimport json\njson.loads('{')", "failed at train.py, line 3: json"),
        ("import argparse\nargparse.ArgumentParser().error('no such flag')", "ended with status 2"),
        ("input('Go on? ')", "EOFError"),
        ("from huggingface_hub import hf_hub_download as get\nget('a/b', 'model.safetensors')", "fetches no weights"),
    ],
)
def test_a_script_that_stops_short_is_told_why(script, said, folder, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (folder / "train.py").write_text(script)
    assert said in refusal("--", PYTHON, "train.py")


@pytest.mark.parametrize("library", ["unsloth", "diffusers"])
def test_no_library_is_refused_by_its_name(library, folder):
    (folder / f"{library}.py").touch()
    assert "never put a tensor on the GPU" in refusal("--", PYTHON, "-c", f"import {library}")


def running_in(folder):
    """The processes whose command names the folder."""
    processes = psutil.process_iter(["cmdline", "status"])
    return [own for own in processes if str(folder) in " ".join(own.info["cmdline"] or ())]


def test_a_hanging_script_is_found_and_ended_even_in_the_background(folder):
    (folder / "train.py").write_text("import time\n\ntime.sleep(600)")
    said = refusal("--timeout", "3", "--", "bash", "-c", f"nohup {PYTHON} {folder}/train.py >log 2>&1 &")
    assert "in 3 s, and was stopped at train.py, line 3" in said and not running_in(folder)


@pytest.mark.parametrize("flags", [[], ["--allow-writes"]], ids=["protected", "real"])
@pytest.mark.parametrize(
    "ending",
    [
        signal.SIGKILL,
        *(pytest.param(ending, marks=pytest.mark.slow) for ending in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)),
    ],
    ids=lambda ending: ending.name,
)
def test_nothing_outlives_vramplan(ending, flags, folder):
    """Not even a child that ignores signals, and has left its parent and its session."""
    (folder / "temporary").mkdir()
    (folder / "wait.sh").write_text("trap '' TERM HUP INT\necho waiting\nwhile true; do sleep 0.1; done")
    line = f"(setsid sh {folder}/wait.sh &); exec sh {folder}/wait.sh"
    start = "import signal, calc.cli; signal.signal(1, signal.SIG_DFL); signal.signal(2, signal.default_int_handler)"
    words = [PYTHON, "-c", f"{start}; calc.cli.main()", "dry-run", *flags, "--", "sh", "-c", line]
    variables = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(folder / "temporary")}
    with subprocess.Popen(words, env=variables, stderr=subprocess.PIPE, text=True) as process:
        assert [process.stderr.readline() for _ in range(3)][1:] == ["waiting\n"] * 2
        process.send_signal(ending)
        process.wait()
        if ending == signal.SIGKILL:
            process.stderr.read()  # to its end, which comes when the keeper has cleaned up
        assert not running_in(folder) and not list((folder / "temporary").iterdir())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"{PYTHON} -I train.py", "would really train"),
        (f"PYTHONPATH=. {PYTHON} train.py", "without our PYTHONPATH"),
        (f"{PYTHON} -E train.py", "would really train"),
        (f"PYTHONWARNINGS= {PYTHON} -S train.py", "would really train"),
        (f"env -i A=1 {PYTHON} train.py", "would really train"),
        (f"PYTHONWARNINGS= PYTHONPATH=src:$PYTHONPATH {PYTHON} train.py", "would really train"),
        (f"{PYTHON} -X utf8 -I -c 'import torch, time; time.sleep(20)'", "would really train"),
        ("srun python train.py", "can't follow srun"),
        ("docker run image python train.py", "can't follow docker"),
    ],
)
def test_what_the_hook_cannot_reach_is_stopped_with_its_shell(line, said, folder):
    (folder / "train.py").write_text(WOULD_TRAIN)
    (folder / "src").mkdir()
    (folder / "src/sitecustomize.py").touch()
    assert said in refusal("--allow-writes", "--", "sh", "-c", f"{line}; touch next")
    assert {path.name for path in folder.iterdir()} == {"train.py", "src"}


@pytest.mark.parametrize(
    "words",
    [
        ("bash", "-c", f"export PYTHONWARNINGS=ignore PYTHONPATH=src:$PYTHONPATH; {PYTHON} train.py"),
        ("bash", "-c", f"PYTHONPATH=src:$PYTHONPATH {PYTHON} train.py"),
        ("sh", "-c", f"PYTHONPATH=src:$PYTHONPATH {PYTHON} train.py"),
        (PYTHON, "-c", f"import subprocess; subprocess.run(['{PYTHON}', 'train.py'], env=dict(PYTHONPATH='src'))"),
    ],
    ids=["exported", "for one command", "in sh", "from Python"],
)
def test_a_projects_sitecustomize_runs_and_does_not_hide_the_hook(words, folder):
    (folder / "src").mkdir()
    (folder / "src/sitecustomize.py").write_text("import builtins\nbuiltins.runs = getattr(builtins, 'runs', 0) + 1")
    (folder / "train.py").write_text("import sitecustomize\nassert runs == 1 and sitecustomize.builtins\n1 / 0")
    assert f"{SEEN_BY_THE_HOOK} train.py, line 3: ZeroDivisionError" in refusal("--", *words)


def test_python_without_its_site_module_has_the_hook_too():
    assert SEEN_BY_THE_HOOK in refusal("--", PYTHON, "-S", "-c", "1 / 0")


def test_the_users_own_sitecustomize_and_variables_still_apply(folder):
    (folder / "sitecustomize.py").write_text("import builtins\nbuiltins.greeting = 'hello'")
    command = [
        f"PYTHONPATH={folder}",
        "WHO=you",
        PYTHON,
        "-Bc",
        "import os; raise KeyError(greeting + os.getenv('WHO'))",
    ]
    assert "helloyou" in refusal("--", *command)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((), "Give the command to run"),
        (("--", "python train.py"), "can't be run"),
        (("--", "sbatch", "job.sh"), "can't follow sbatch"),
        (("--gpu", "a101", "--", "touch", "ran"), "not a known GPU"),
        (("--kind", "inference", "--", "touch", "ran"), "Give a serving command"),
        (("--steps", "0", "--", "touch", "ran"), "--steps takes a whole number from 1, or all"),
        (("--steps", "some", "--", "touch", "ran"), "--steps takes"),
        (("--largest", "B", "--", "touch", "{B}"), "takes NAME=LOW..HIGH"),
        (("--largest", "B=9..1", "--", "touch", "{B}"), "LOW <= HIGH"),
        (("--largest", "B=1..9", "--", "touch", "ran"), "has no {B}"),
        (("--largest", "B=1..9", "--allow-writes", "--", "touch", "{B}"), "can't be used with --allow-writes"),
        (("--record", "absent/run.json", "--", "touch", "ran"), "folder does not exist"),
        (("--record", "run", "--save", "run", "--", "touch", "ran"), "name the same file"),
        (("--save", "absent/run.yaml", "--", "touch", "ran"), "folder does not exist"),
    ],
)
def test_a_bad_request_runs_nothing(words, said, folder):
    assert said in refusal(*words) and not list(folder.iterdir())
