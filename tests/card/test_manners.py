"""The virtual card behaves as a real one does, and says what it made up."""

from pathlib import Path

import pytest

from tests.support.playing import EVERY_ENVIRONMENT, play

SCRIPT = Path(__file__).parent / "scripts/manners.py"


def lines_of(findings):
    lines = SCRIPT.read_text().splitlines()
    return [lines[finding["line"] - 1] for finding in findings]


@pytest.mark.parametrize("environment", EVERY_ENVIRONMENT)
def test_it_answers_as_cuda_does_and_hides_nothing(environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    played = play(SCRIPT, environment=environment, gpu="t4")
    assert "as on a card" in played.printed and played.recording["ending"]["reason"] == "finished"
    assert len(played.recording["failures"]) == 4 and played.recording["peak_allocated_bytes"] == 12 * 2**30
    assert len(played.findings("mixed_devices")) >= 3 and not played.findings("unknown_kernel")

    made_up = dict(zip(lines_of(played.findings("made_up")), played.findings("made_up"), strict=True))
    for reading in ("scaler.step(", ".item() > 0", ".argmax(-1)", ".topk(2)", ".numpy().any()"):
        assert any(reading in line for line in made_up), reading
    assert not any("tolist() == [" in line for line in made_up)  # These were really computed.
    texts = " ".join(finding["text"] for finding in played.findings("made_up"))
    assert all(words in texts for words in ("the loss, is 1.0", "take turns", "all zeros", "overflow", "is false"))
