"""A strategy is what it can do: a copy under another name gets the same estimates, advice, exports and plans."""

import json
from typing import NamedTuple

import pytest

import calc
from calc.configs.exports import export
from calc.configs.exports.formats import FORMATS
from calc.fleet.estimating import remembered
from calc.job.objectives import OBJECTIVES
from calc.job.optimizers import OPTIMIZERS
from calc.job.rollouts import ROLLOUTS
from calc.job.shardings import SHARDINGS
from calc.job.tasks import TASKS
from calc.serving.engines import ENGINES
from tests.support.choices import allow_choice

COPY = "renamed_copy"
TABLES = {
    "sharding": SHARDINGS,
    "engine": ENGINES,
    "optimizer": OPTIMIZERS,
    "objective": OBJECTIVES,
    "task": TASKS,
    "rollout": ROLLOUTS,
}
# None of these fits as it stands, so that the advisor and the planner have something to change.
TRAINING = {"model": "llama-3.2-1b", "gpu": "l4", "micro_batch": 16, "tokens": 10**8}
SERVING = {"kind": "inference", "model": "llama-3.1-8b", "gpu": "l4", "batch": 32, "context": 8192}
MODEL_OF_TASK = {
    "causal_lm": "llama-3.2-1b",
    "masked_lm": "bert-base",
    "seq2seq": "t5-3b",
    "classification": "ms-marco-minilm-l6",
    "token_classification": "bert-base",
    "embedding": "all-minilm-l6",
    "image_classification": "vit-base",
    "audio_classification": "whisper-small",
    "speech_to_text": "whisper-small",
}
QUICK = {"fsdp2", "zero3", "sglang", "llama.cpp", "paged_adamw_8bit", "sft", "embedding"}


class Case(NamedTuple):
    field: str
    name: str

    @property
    def scenario(self):
        by_field = {
            "sharding": TRAINING | {"gpus": 2},
            "engine": SERVING,
            "optimizer": TRAINING,
            "objective": TRAINING | {"micro_batch": 8},
            "rollout": TRAINING | {"objective": "grpo", "micro_batch": 8},
            "task": TRAINING | {"model": MODEL_OF_TASK.get(self.name), "micro_batch": 512},
        }
        teacher = {"teacher": "llama-3.2-3b"} if self.name == "distill" else {}
        return by_field[self.field] | teacher | {self.field: self.name}


CASES = [
    pytest.param(Case(field, name), id=f"{field}-{name}", marks=() if name in QUICK else pytest.mark.slow)
    for field, table in TABLES.items()
    for name in table
]


def answer_or_refusal(function, *arguments):
    try:
        return function(*arguments)
    except calc.InputError as error:
        return f"refused: {error}"


def advice_on(scenario):
    advice = calc.advise(scenario).to_dict()
    return {key: value for key, value in advice.items() if key != "seconds"}


def plan_for(scenario):
    pools = [
        {"name": "small", "gpu": "l4", "nodes": 1, "gpus_per_node": 4},
        {"name": "large", "gpu": "h100-sxm", "nodes": 1, "gpus_per_node": 4, "usd_per_gpu_hour": 3, "cloud": True},
    ]
    workload = {"name": "job", "scenario": {name: value for name, value in scenario.items() if name != "gpu"}}
    return calc.plan({"start": "2027-01-04", "end": "2027-02-04", "fleet": pools, "workloads": [workload]}).to_dict()


def export_of(name, scenario):
    exported = export(name, calc.estimate(scenario).scenario)
    return [exported.text, *exported.notes]


def answers(scenario):
    found = {"estimate": calc.estimate(scenario).to_dict(), "advice": advice_on(scenario), "plan": plan_for(scenario)}
    return found | {f"export {name}": answer_or_refusal(export_of, name, scenario) for name in FORMATS}


@pytest.mark.parametrize("case", CASES)
def test_a_renamed_copy_gets_the_same_answers(case, monkeypatch):
    expected = answers(case.scenario)
    original = TABLES[case.field][case.name]
    copy = type("Copy", (original,), {}) if isinstance(original, type) else original
    monkeypatch.setitem(TABLES[case.field], COPY, copy)
    allow_choice(monkeypatch, case.field, COPY)
    remembered.clear()  # It goes by name, and in the last case this name stood for another strategy.

    found = answers(case.scenario | {case.field: COPY})
    assert found["estimate"]["scenario"][case.field] == COPY
    for question, answer in found.items():
        # Only what quotes the scenario may show the new name. Another tool's file must never hold it.
        is_exported = question.startswith("export") and question != "export scenario" and isinstance(answer, list)
        assert not is_exported or COPY not in answer[0], question
        renamed_back = json.loads(json.dumps(answer).replace(COPY, case.name))
        assert renamed_back == json.loads(json.dumps(expected[question])), question
