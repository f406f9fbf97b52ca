"""How far a script is played, with which batches, and how its recording ends."""

import json
from pathlib import Path

import pytest

from calc.errors import InputError
from calc.units import GIB
from tests.support.playing import play

START = """
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset
model = torch.nn.Sequential(torch.nn.Embedding(100, 512), torch.nn.Linear(512, 4096)).cuda()
optimizer = torch.optim.SGD(model.parameters())
def step(tokens):
    model(tokens.cuda()).mean().backward()
    optimizer.step()
    print("step", *tokens.shape)
def padded(rows):
    return pad_sequence(rows, batch_first=True)
ROWS = [torch.ones(900 if number == 777 else 5 + number % 50, dtype=torch.long) for number in range(1000)]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def steps_in(played):
    return [line for line in played.printed.splitlines() if line.startswith("step")]


def test_the_longest_row_is_played_and_then_the_evaluation():
    script = """
for epoch in range(100):
    for tokens in DataLoader(ROWS, 4, shuffle=True, collate_fn=padded, num_workers=1):
        step(tokens)
    with torch.no_grad():
        kept = [model(tokens.cuda()) for tokens in DataLoader(torch.ones(4000, 64, dtype=torch.long), 4)]
    print("evaluated", len(kept))
"""
    played = play(START + script)
    assert steps_in(played) == ["step 4 900"] * 3 and "evaluated 3" in played.printed
    assert played.recording["ending"] == {"reason": "steps", "file": "script.py", "line": 7, "text": ""}
    [rest] = played.findings("not_played")
    assert rest["bound_bytes"] == 2 * 997 * 4 * 64 * 4096 * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loader", "largest"),
    [
        ("DataLoader(Stream(), 4, collate_fn=padded)", "step 4 900"),
        ("DataLoader(ROWS, batch_sampler=[[1, 2], [777], [*range(40)], [3]], collate_fn=padded)", "step 40 44"),
        ("DataLoader(ROWS, 4, collate_fn=torch.cat)", f"step {900 + 3 * 54}"),
    ],
    ids=["a stream", "its own sampler", "joined rows"],
)
def test_other_loaders_give_their_largest_too(loader, largest):
    stream = "class Stream(IterableDataset):\n    __iter__ = lambda self: iter(ROWS)\n"
    played = play(f"{START}{stream}for tokens in {loader}: step(tokens)")
    assert steps_in(played) == [largest] * 3 and not played.findings("not_played")
    assert played.recording["ending"]["reason"] == "steps"  # It reached its last line, but not its last step.


@pytest.mark.slow
def test_batches_that_differ_and_come_from_no_loader_are_a_doubt():
    played = play(START + "for row in ROWS: step(row[None])")
    assert steps_in(played) == ["step 1 5", "step 1 6", "step 1 7"]
    assert ["any batch that is larger" in finding["text"] for finding in played.findings("not_played")] == [True]


@pytest.mark.slow
def test_all_steps_leave_the_loader_as_it_is():
    played = play(START + "for tokens in DataLoader(ROWS[:20], 4, collate_fn=padded): step(tokens)", steps=None)
    assert steps_in(played) == [f"step 4 {width}" for width in (8, 12, 16, 20, 24)]


@pytest.mark.slow
def test_an_optimizer_that_seldom_steps_is_waited_for():
    script = """
other = torch.nn.Linear(2**14, 2**14).cuda()
seldom = torch.optim.Adam(other.parameters(), fused=True)
for number in range(1, 1000):
    step(ROWS[0])
    if number % 5 == 0:
        other(torch.ones(1, 2**14).cuda()).sum().backward()
        seldom.step()
"""
    recording = play(START + script).recording
    assert recording["steps"] == 10 and recording["peak_allocated_bytes"] > 5 * GIB


RETRY = """
for rows in SIZES:
    try:
        step(torch.ones(rows, 1024, dtype=torch.long))
    except torch.OutOfMemoryError:
        pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "reason"), [([2**14, 8], "finished"), ([8, 2**14], "out_of_memory")])
def test_a_caught_failure_counts_unless_a_step_follows(sizes, reason):
    recording = play(START + RETRY.replace("SIZES", str(sizes))).recording
    assert recording["ending"]["reason"] == reason and [failure["line"] for failure in recording["failures"]] == [7]


@pytest.mark.slow
def test_an_error_is_the_scripts_own_until_its_steps_are_played():
    with pytest.raises(InputError, match=r"failed at script.py, line 14: KeyError"):
        play(START + "step(ROWS[0])\nraise KeyError('secret')")
    recording = play(START + "for row in ROWS[:3]: step(row)\nraise KeyError('secret')").recording
    assert recording["ending"]["text"] == "KeyError" and "secret" not in json.dumps(recording)


@pytest.mark.slow
def test_a_made_up_value_that_may_have_steered_the_run_is_a_doubt():
    script = """
logits = model(ROWS[0].cuda())
confident = logits[logits > 0.9]
if logits.mean() > 3.28:
    step(ROWS[0])
"""
    played = play(START + script)
    assert [finding["line"] for finding in played.findings("largest_size")] == [15]
    assert "optimizer's steps" in played.findings("not_played")[0]["text"]


@pytest.mark.slow
def test_with_real_writes_nothing_after_the_steps_runs():
    play(START + "for row in ROWS[:3]: step(row)\nopen('done', 'w')", allow_writes=True)
    assert not Path("done").exists()


@pytest.mark.slow
def test_a_program_that_only_prepares_is_followed_by_the_next():
    Path("train.py").write_text(START + "while True: step(ROWS[0])")
    Path("run.sh").write_text("python -c 'import torch; torch.ones(1).cuda()'\npython train.py\necho after")
    played = play(Path("run.sh"), launcher="bash")
    assert played.recording["steps"] == 3 and "after" not in played.printed


def test_a_notebook_runs_with_its_magics():
    cells = [
        "!pip install no-such-package\n%matplotlib inline\n%env ROWS=4096",
        "%%writefile sizes.py\nCOLUMNS = 2**20",
        "import os, torch, sizes\nword = 'hello'\nsaid = !echo {word} $ROWS\ndisplay(said, 7\n% 4)",
        "%%time\nrows = int(os.environ['ROWS'])\ntorch.ones(rows, sizes.COLUMNS).cuda()",
    ]
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    Path("book.ipynb").write_text(json.dumps({"cells": [{"cell_type": "markdown", "source": "# Title"}, *code]}))
    played = play(Path("book.ipynb"), launcher="", gpu="t4")
    assert "['hello 4096'] 3" in played.printed and "installs nothing" in played.printed
    ending = played.recording["ending"]
    assert (ending["reason"], ending["file"], ending["line"]) == ("out_of_memory", "book.ipynb cell 4", 3)
    assert not Path("sizes.py").exists()
