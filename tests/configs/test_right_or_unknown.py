"""Each value that is read from a random script is what real bash or Python gives, or else a doubt.

With `--slow`, VRAMPLAN_SCRIPTS=5000 makes it longer, and `-s` prints the counts.
"""

import os
import shutil
from collections import Counter

import pytest

from calc.configs.reading import open_content, read_documents
from tests.configs.seeded_scripts import KEYS, Writer, real_values

SCRIPTS = int(os.environ.get("VRAMPLAN_SCRIPTS", "400"))


def outcomes(script, name, real):
    scenario = read_documents([open_content(script, name)], weigh_guesses=False).scenario
    doubts = set(scenario.get("unmodelled", ()))
    for field in KEYS:
        if doubts & {f"computed_{field}", "computed_arguments", "unparsed_shell"}:
            yield "unknown"
        else:
            yield "right" if scenario.get(field) == real[field] else "wrong"


@pytest.mark.parametrize("count", [60, pytest.param(SCRIPTS, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("language", "name"), [("bash", "train.sh"), ("python", "train.py")])
def test_a_value_is_right_or_unknown(language, name, count, tmp_path):
    if language == "bash" and not shutil.which("bash"):
        pytest.skip("needs bash")
    scripts = [Writer(seed, language).script() for seed in range(count)]
    ran = [
        (script, real) for script, real in zip(scripts, real_values(scripts, language, tmp_path), strict=True) if real
    ]
    counts, misread = Counter(), []
    for script, real in ran:
        found = list(outcomes(script, name, real))
        counts.update(found)
        if "wrong" in found:
            misread.append(f"{script}{real} {found}")
    print(f"{language}: {len(ran)} of {count} scripts ran; values {dict(counts)}")
    assert not misread, f"{len(misread)} scripts:\n" + "\n\n".join(sorted(misread, key=len)[:12])
    assert len(ran) > 0.9 * count
    assert counts["right"] > 0.5 * counts.total()
