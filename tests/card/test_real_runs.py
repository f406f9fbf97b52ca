"""Scripts on the virtual card, against the same scripts really run on the CPU."""

from pathlib import Path

import pytest

from tests.support.playing import play
from tests.support.real_cpu import played_peak, real_peak

SCRIPT = Path(__file__).parent / "scripts/loop.py"
SLOW = [
    *(("main", style) for style in ("checkpointed", "reentrant", "inference")),
    *((name, style) for name in ("new", "old") for style in ("checkpointed", "inference", "fabric", "lightning")),
]


@pytest.mark.parametrize(
    ("environment", "style"), [("main", "plain"), *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW)]
)
def test_the_peak_is_a_real_runs(environment, style, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    played = play(SCRIPT, style, environment=environment)
    assert not list(tmp_path.iterdir())
    assert played.recording["steps"] == (0 if style == "inference" else 3)
    assert {finding["code"] for finding in played.recording["findings"]} <= {"made_up"}
    real = real_peak(SCRIPT, style, environment=environment)
    print(f"{environment} {style}: {played_peak(played.recording) / real - 1:+.3%}")
    assert played_peak(played.recording) == pytest.approx(real, rel=0.01)
