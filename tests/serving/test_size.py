import json
from importlib import import_module

import pytest
from click.testing import CliRunner

import calc
from calc import InputError
from calc.access import Access, acting_as
from calc.cli import vramplan
from calc.units import MIB
from tests.serving.tiny import CONFIGS, accelerate_table, real_model
from tests.support import need_hub


@pytest.mark.hub
@pytest.mark.parametrize("model", ["google-bert/bert-base-cased", "openai-community/gpt2", "google-t5/t5-small"])
def test_accelerates_table_is_its_own(model):
    need_hub()
    assert calc.size(model).to_dict()["accelerate"] == accelerate_table(model, "transformers")


def test_bert_base_cased_is_the_documented_size():
    table = calc.size({"model_type": "bert", "vocab_size": 28996}).accelerate
    assert [round(row.total_bytes / MIB, 2) for row in table.values()] == [413.18, 206.59, 103.29, 51.65]


def test_the_whole_model_has_its_head():
    result = calc.size("llama-3.1-8b")
    assert result.parameters == 8_030_261_248
    assert [row.total_bytes for row in result.dtypes.values()] == [
        result.parameters * bits // 8 for bits in (32, 16, 8, 4)
    ]
    assert result.dtypes["fp16"].largest_layer_bytes == 128_256 * 4096 * 2
    assert result.accelerate["int8"].total_bytes == pytest.approx(result.parameters - 128_256 * 4096, abs=1024)
    assert any("with no head: 7.50B" in note for note in result.notes)


def test_stages_end_in_the_training_estimate():
    result = calc.size("gpt2")
    for dtype, autocast in (("fp32", "none"), ("fp16", "bf16")):
        row = result.dtypes[dtype]
        assert row.training_bytes == calc.estimate({"model": "gpt2", "autocast": autocast}).peak_allocated_bytes
        assert row.stages.model_bytes < row.stages.gradients_bytes < row.stages.optimizer_step_bytes
        assert row.stages.optimizer_step_bytes == pytest.approx(16 * result.parameters, rel=0.02)
        assert row.stages.backward_bytes > row.stages.optimizer_step_bytes  # 1,024 x 50,257 logits
    assert (result.dtypes["int8"].training_bytes, result.dtypes["int4"].stages) == (None, None)
    assert any("qlora" in note for note in result.notes)


def test_an_image_classifier_is_trained_on_an_image():
    result = calc.size({"model_type": "resnet", "architectures": ["ResNetForImageClassification"], "num_labels": 1000})
    assert result.parameters == 25_557_032
    step = calc.estimate({"model": result.training_scenario.model, "autocast": "none"})
    assert (step.scenario.task, step.rough) == ("image_classification", False)
    assert result.dtypes["fp32"].training_bytes == step.peak_allocated_bytes > 16 * result.parameters


def test_a_model_with_no_training_estimate_still_has_its_table(monkeypatch):
    def refuse(scenario):
        raise calc.InputError("No step.")

    monkeypatch.setattr(import_module("calc.sizing.size"), "estimate_training", refuse)
    result = calc.size({"model_type": "resnet", "architectures": ["ResNetForImageClassification"], "num_labels": 1000})
    assert result.parameters == 25_557_032
    assert result.dtypes["fp32"].training_bytes == 16 * result.parameters
    assert any("leave out its activations" in note for note in result.notes)


def test_quantised_weights_are_those_of_a_real_load(tmp_path):
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    real_model(CONFIGS["grouped-query"]).save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    )
    packed = [parameter for parameter in loaded.parameters() if hasattr(parameter, "quant_state")]
    ours = calc.size(tmp_path).quantised["nf4"]
    assert ours.quantised_bytes == sum(parameter.nbytes for parameter in packed)
    assert ours.scales_bytes == sum(parameter.quant_state.absmax.nbytes for parameter in packed)
    assert ours.total_bytes - ours.scales_bytes == loaded.get_memory_footprint()


def test_the_command_prints_tables_and_json():
    text, as_json = (CliRunner().invoke(vramplan, ["size", "gpt2", *flags]).output for flags in ([], ["--json"]))
    assert all(words in text for words in ("474.70 MiB", "N/A", "As accelerate counts it", "Optimizer step", "nf4"))
    assert json.loads(as_json) == calc.size("gpt2").to_dict()


@pytest.mark.parametrize(
    ("model", "library", "message"),
    [
        ("gpt2", "keras", "library is one of"),
        ("", "auto", "Name a model"),
        ({"model_type": "gpt2"}, "timm", "not a timm model"),
        ({"architecture": "local-dir:/etc"}, "auto", "not the name of a timm architecture"),
        ({"architecture": "resnet18", "model_args": {"checkpoint_path": "x"}}, "auto", "name a file"),
        ({"architecture": "vit_tiny_patch16_224", "model_args": {"depth": 10**6}}, "auto", "the limit is"),
    ],
)
def test_bad_input_is_named(model, library, message):
    with pytest.raises(InputError, match=message):
        calc.size(model, library)


def test_a_stranger_cannot_size_a_local_timm_config(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18"}')
    with acting_as(Access(owner=False)), pytest.raises(InputError, match="reads no local paths"):
        calc.size(tmp_path)
