"""A renamed copy of a strategy gives the exports and the edits of its original, but for the name."""

import json

import pytest

import calc
from calc.configs.edits import changes_for
from calc.configs.exports import FORMATS, export
from calc.job.objectives import OBJECTIVES
from calc.job.optimizers import OPTIMIZERS
from calc.job.rollouts import ROLLOUTS
from calc.job.shardings import SHARDINGS
from calc.job.tasks import TASKS
from calc.serving.engines import ENGINES
from tests.configs.helpers import read_text, sample
from tests.support.choices import allow_choice

COPY = "renamed"
STRATEGIES = {
    "sharding": SHARDINGS,
    "optimizer": OPTIMIZERS,
    "objective": OBJECTIVES,
    "task": TASKS,
    "rollout": ROLLOUTS,
    "engine": ENGINES,
}
LLAMA = {"model": "llama-3.2-1b", "gpu": "h100-sxm", "seq_len": 1024}
ON_EIGHT = LLAMA | {"gpus": 8, "grad_accum": 2}
# The runs in which each strategy is tried: by its name, or else by its field.
RUNS = {
    "sharding": [ON_EIGHT, ON_EIGHT | {"offload": "all", "saves": "all"}, ON_EIGHT | {"framework": "megatron"}],
    "fsdp2": [ON_EIGHT | {"hybrid_shard": True, "gpus": 16}, ON_EIGHT | {"framework": "torchtitan"}],
    "optimizer": [LLAMA],
    "objective": [LLAMA | {"loss": "chunked", "teacher": "llama-3.2-1b"}],
    "rollout": [LLAMA | {"objective": "grpo"}],
    "task": [{"model": "bert-base"}],
    "causal_lm": [LLAMA],
    "seq2seq": [{"model": "t5-3b"}],
    "image_classification": [{"model": "vit-base"}],
    "audio_classification": [{"model": "whisper-small"}],
    "speech_to_text": [{"model": "whisper-small"}],
    "engine": [{"kind": "inference", "model": "llama-3.2-1b", "batch": 4, "gpus": 2}],
}
TRAINER = "model_name_or_path: meta-llama/Llama-3.2-1B\nper_device_train_batch_size: 1\n"
TRAINING_FILES = [
    *([sample(name)] for name in ("axolotl.yml", "llamafactory.yaml", "torchtune.yaml", "trl.yaml", "homemade.yaml")),
    [TRAINER, sample("accelerate.yaml")],
    [TRAINER, '{"zero_optimization": {"stage": 2}, "bf16": {"enabled": true}}'],
    ["swift sft --model meta-llama/Llama-3.2-1B --tuner_type full"],
    ["actor_rollout_ref: {model: {path: meta-llama/Llama-3.2-1B}}"],
    ["pretrain_gpt.py --num-layers 8 --hidden-size 512 --num-attention-heads 8 --seq-length 512 --micro-batch-size 2"],
    ['[model]\nname = "llama3"\nflavor = "8B"\n'],
]
SERVING_FILES = [[sample("vllm.yaml")], ["sglang serve --model-path gpt2"], ["llama-server -m a-Q4_K_M.gguf -c 4096"]]


def outcome(function, *arguments):
    try:
        return function(*arguments).to_dict()
    except calc.InputError as error:
        return str(error)


def exports_and_edits(fields, readings):
    run = calc.Scenario(**fields)
    exports = {name: outcome(export, name, run) for name, form in FORMATS.items() if run.kind in form.kinds}
    return exports, [outcome(changes_for, reading, run) for reading in readings[run.kind]]


@pytest.fixture(scope="module")
def readings():
    return {
        "training": [read_text(*texts) for texts in TRAINING_FILES],
        "inference": [read_text(*texts) for texts in SERVING_FILES],
    }


@pytest.mark.parametrize(("field", "name"), [(field, name) for field in STRATEGIES for name in STRATEGIES[field]])
def test_a_renamed_copy_gives_the_same_exports_and_edits(field, name, readings, monkeypatch):
    runs = RUNS.get(name, RUNS[field])
    expected = [exports_and_edits(run | {field: name}, readings) for run in runs]
    assert any(isinstance(made, dict) for form, made in expected[0][0].items() if form != "scenario")

    original = STRATEGIES[field][name]
    monkeypatch.setitem(
        STRATEGIES[field], COPY, type("Copy", (original,), {}) if isinstance(original, type) else original
    )
    allow_choice(monkeypatch, field, COPY)
    found = [exports_and_edits(run | {field: COPY}, readings) for run in runs]
    assert json.loads(json.dumps(found).replace(COPY, name)) == json.loads(json.dumps(expected))
