"""Scripts that are really played, from the command to its result."""

import json
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from calc.cli import vramplan
from calc.recordings.answer import result_of
from calc.recordings.recording import read_recording
from calc.recordings.study import Study
from calc.units import MIB
from tests.support.recordings import answer, codes, said

START = """\
import sys, torch
from torch import nn
batch = int(sys.argv[1])
model = nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 8192)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
def loss_on(rows):
    logits = model(torch.zeros(rows, 2048, device="cuda"))
    return nn.functional.cross_entropy(logits, torch.zeros(rows, dtype=torch.long, device="cuda"))
"""
CLEAN = """
for step in range(100):
    optimizer.zero_grad()
    loss = loss_on(batch)
    loss.backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        loss_on(64)
    model.train()
"""


def dry_run(body, *flags, batch="8192", status=0):
    Path("train.py").write_text(START + textwrap.dedent(body))
    words = ["dry-run", "--json", "--gpu", "t4", *flags, "--", sys.executable, "train.py", batch]
    outcome = CliRunner().invoke(vramplan, words, catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return json.loads(outcome.stdout), outcome.stderr


def line_of(text):
    return next(number for number, line in enumerate(Path("train.py").read_text().splitlines(), 1) if text in line)


def test_each_assumption_and_each_waste_shows():
    body = """
    library = torch.library.Library("mine", "DEF")
    library.define("scan(Tensor x) -> Tensor")
    torch.ops.mine.scan(torch.empty(4096, 4096, device="cuda"))
    try:
        torch.ones(4, device="cuda") + torch.ones(4)
    except RuntimeError:
        pass
    model.eval()
    loss_on(16)
    model.train()
    kept, total = [], 0
    for step in range(100):
        loss = loss_on(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss
        kept.append(model[0].weight.detach().clone())
        print(loss.item())
    """
    result, _ = dry_run(body, "--record", "recorded.json", "--check", status=1)
    recording = Path("recorded.json").read_bytes()
    assert answer(recording) == result and (result["verdict"], result["certain"]) == ("tight", False)
    assert [(item["file"], item["line"]) for item in result["made_up"]] == [("train.py", line_of(".item()"))]
    warnings, report = {note["code"]: note["text"] for note in result["warnings"]}, said(recording)
    lines = {"unknown_kernel": "mine.scan(", "mixed_devices": "+ torch.ones", "kept_graph": "total +="}
    lines |= {"unused_graph": "logits = model", "growing_memory": "kept.append"}
    for code, text in lines.items():
        assert f"train.py:{line_of(text)} " in warnings[code] and warnings[code] in report
    assert "mine.scan" in warnings["unknown_kernel"] and "grows by 16.0 MiB" in warnings["growing_memory"]
    assert f"train.py:{line_of('.item()')}: a number from the model" in report
    assert "gradients, 80.0 MiB, are kept through the forward pass" in report


def test_a_run_that_runs_out_is_played_again_for_its_need():
    result, printed = dry_run(CLEAN, "--record", "recorded.json", batch="160000")
    assert (result["verdict"], result["steps"], result["warnings"]) == ("oom", 0, [])
    assert result["failed_at"] == {"file": "train.py", "line": line_of("loss.backward")}
    assert result["peak_reserved_bytes"] < 15 * 2**30 < result["device_bytes"]["expected"]
    assert printed.count("CUDA out of memory") == 1
    recording = Path("recorded.json").read_bytes()
    assert answer(recording) == result
    whole = result_of(Study(read_recording("recorded.json", recording)), {}).played.holdings
    assert whole.peak_allocated_bytes == json.loads(recording)["peak_allocated_bytes"]

    roomy = answer(recording, "--gpu", "l40s")
    assert (roomy["verdict"], roomy["steps"], codes(roomy)) == ("fits", 3, ["another_card"])
    assert "What it wastes" not in said(recording, "--gpu", "l40s")
    what = {line["line"]: line["what"] for line in roomy["lines"]}
    texts = (".cuda()", "logits = model", "cross_entropy", "loss.backward", "optimizer.step")
    meant = ["weights", "activations", "the loss", "the loss's gradient", "optimizer states"]
    assert [what[line_of(text)] for text in texts] == meant


@pytest.mark.slow
def test_zeroed_gradients_cost_what_the_warning_says():
    clean, _ = dry_run(CLEAN)
    zeroed, _ = dry_run(CLEAN.replace("zero_grad()", "zero_grad(set_to_none=False)"))
    saving = (zeroed["peak_allocated_bytes"] - clean["peak_allocated_bytes"]) / MIB
    assert saving > 50 and f"save about {saving:.1f} MiB" in zeroed["warnings"][0]["text"] and not clean["warnings"]


@pytest.mark.slow
def test_accumulation_and_batches_that_grow_are_no_waste():
    body = """
    losses = []
    for step in range(1, 9):
        loss = loss_on(batch * step)
        loss.backward()
        losses.append(loss.item())
        if step % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()
    """
    result, printed = dry_run(body, "--steps", "all", "--save", "run.yaml", batch="1024", status=2)
    assert (result["verdict"], result["steps"], result["warnings"], len(result["notes"])) == ("fits", 4, [], 1)
    assert "--save wrote nothing" in printed and not Path("run.yaml").exists()


@pytest.mark.slow
def test_mixed_devices_wont_run():
    result, _ = dry_run("model(torch.zeros(4, 2048))")
    assert result["headline"].startswith("Won't run: train.py:9 mixes devices") and result["failed_at"]["line"] == 9
    assert codes(result) == ["mixed_devices"]


@pytest.mark.slow
def test_the_largest_batch_fits_and_the_next_does_not():
    body = "batch *= 1000" + CLEAN
    result, printed = dry_run(body, "--largest", "B=1..512", "--check", batch="{B}")
    assert result["verdict"] == "fits" and printed.count("\nB=") <= 6
    assert dry_run(body, batch=str(result["largest"]))[0]["headline"] == result["headline"]
    assert dry_run(body, batch=str(result["largest"] + 1))[0]["verdict"] != "fits"


TRAINER = """\
import torch, transformers
config = transformers.LlamaConfig(
    vocab_size=32000, hidden_size=1024, intermediate_size=2048, num_hidden_layers=2, num_attention_heads=8
)
rows = [{"input_ids": torch.arange(512), "labels": torch.arange(512)}] * 64
arguments = transformers.TrainingArguments("out", per_device_train_batch_size=8, bf16=True, report_to=[])
transformers.Trainer(transformers.LlamaForCausalLM(config), arguments, train_dataset=rows).train()
"""


@pytest.mark.slow
def test_a_trainers_recording_carries_the_job_that_was_played():
    Path("train.py").write_text(TRAINER)
    flags = ["--json", "--gpu", "l4", "--micro-batch", "64", "--record", "recorded.json", "--save", "run.yaml"]
    outcome = CliRunner().invoke(vramplan, ["dry-run", *flags, "--", sys.executable, "train.py"])
    changed, recording = json.loads(outcome.stdout), Path("recorded.json").read_bytes()
    assert (changed["scenario"]["micro_batch"], changed["steps"]) == (64, 0) and "another_job" in codes(changed)
    assert "micro_batch: 64" in Path("run.yaml").read_text() and "micro_batch=64" in outcome.stderr

    played = answer(recording)
    assert (played["scenario"]["micro_batch"], played["steps"], played["warnings"]) == (8, 3, [])
    assert played["peak_allocated_bytes"] == json.loads(recording)["peak_allocated_bytes"]
    assert played["headline"] in changed["warnings"][0]["text"] and played.keys() == changed.keys()
    assert any("Not reached: its later steps" in note for note in played["notes"])
    assert all(f"{kind} (" in played["lines"][0]["what"] for kind in ("weights", "optimizer states", "the loss"))
    assert "The scenario's estimate agrees" in said(recording) and "What it wastes" not in said(recording)
