import json

import pytest
import yaml

import calc
from calc.models.presets import all_presets
from calc.models.source import load_model
from calc.store import PRESETS
from calc.units import parse_number
from tests.support import ROOT

ENTRIES = yaml.safe_load((PRESETS / "models.yaml").read_text())
PUBLISHED_CONFIGS = sorted((ROOT.parent / "shared/models").glob("*.json"))


@pytest.mark.parametrize("preset", [name for name, entry in ENTRIES.items() if "published" in entry])
def test_parameters_match_the_published_count(preset):
    """Publishers round to two or three figures, and some leave the head or the vision tower out."""
    assert load_model(preset).inventory.parameters == pytest.approx(
        parse_number(ENTRIES[preset]["published"]), rel=0.03
    )


def test_a_preset_answers_to_its_hub_id_and_url_with_no_network(mock_hub):
    names = ("meta-llama/Llama-3.1-8B", "https://huggingface.co/meta-llama/llama-3.1-8b/tree/main", "Llama-3.1-8B")
    assert {load_model(name).preset_id for name in names} == {"llama-3.1-8b"}
    assert mock_hub.requests == [] and len(all_presets()) >= 45


@pytest.mark.slow
@pytest.mark.skipif(not PUBLISHED_CONFIGS, reason="no folder of published configs beside the checkout")
def test_published_configs_trace_and_equal_their_presets():
    rough = []
    for path in PUBLISHED_CONFIGS:
        result = calc.estimate({"model": json.loads(path.read_text()), "seq_len": 64})
        if result.rough:
            rough.append(path.name)
        name = path.stem.replace("--", "/")
        for preset in (preset for preset in all_presets().values() if name in preset.hub):
            assert calc.estimate({"model": preset.id, "seq_len": 64}).breakdown == result.breakdown, name
    assert rough == []
