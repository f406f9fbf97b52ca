"""The ready profiles: complete, small and current. `python -m maintenance.rebuild` mends a failure here."""

import json
from itertools import product

import pytest

import calc
from calc.errors import UnavailableError
from calc.hardware.gpus import find_gpu
from calc.models import ready
from calc.models.presets import all_presets
from calc.models.ready import ready_entry, ready_names, write_ready
from calc.models.source import load_model
from calc.profiles import supply, traces_forbidden
from calc.profiles.graph import Regime, profile_name
from calc.search.fix import best_fix
from calc.store import PRESETS, digest
from calc.ui.training.shorthands import PRECISION_LEVELS, precision_fields
from calc.worker.process import library_versions
from maintenance.ready_graphs import ready_graphs, ready_lengths
from tests.support import ROOT


@pytest.mark.parametrize("preset", all_presets())
def test_no_control_in_view_needs_a_trace(preset):
    shapes = ((1, 16), (2, 16), (1, 2**20), (4096, 100), (64, 2**20))
    with traces_forbidden():
        for gpu, level, checkpointing, (batch, length) in product(
            ("t4", "l4"), PRECISION_LEVELS, (True, False), shapes
        ):
            fields = {"gpu": gpu, "checkpointing": checkpointing, "micro_batch": batch, "seq_len": length}
            assert not calc.estimate({"model": preset, **fields, **precision_fields(level, find_gpu(gpu))}).rough


@pytest.fixture
def no_worker(monkeypatch):
    """Fails the test if any step is missing from the ready ones, even where a search would pass it over."""
    missing = []

    def refuse(_config, graph, regime, _private):
        missing.append(profile_name(graph, regime))
        raise UnavailableError("This host has no room for the worker.")

    supply._profiles.clear()
    monkeypatch.setattr(supply, "_traced", refuse)
    yield
    assert missing == []


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "llama-3.1-8b", "gpu": "rtx-4090", "micro_batch": 2},
        {"model": "mistral-7b", "gpu": "l4", "gpus": 2, "method": "lora", "seq_len": 6000},
        {"model": "qwen3-30b-a3b", "method": "qlora"},
        {"model": "llama-3.2-3b", "gpu": "t4"},
    ],
    ids=lambda fields: fields["model"],
)
def test_the_advisor_and_the_best_fix_need_no_worker(fields, no_worker):
    advice = calc.advise(fields, allow="lora,qlora")
    assert advice.complete and advice.options
    assert best_fix(calc.Scenario(**fields)).is_best


@pytest.mark.parametrize("method", ["full", "lora", "qlora"])
def test_a_sweep_of_gpus_needs_no_worker(method, no_worker):
    rows = calc.sweep({"model": "mistral-7b", "method": method}, gpu="t4,v100,l4,m4-max").rows
    assert all(row.result for row in rows) and all(row.fewest for row in rows[:3])


def test_a_sweep_of_models_needs_no_worker(no_worker):
    assert len(calc.sweep({"gpu": "t4", "gpus": 2}, model="all").rows) > 30


def test_each_preset_has_every_graph_that_is_listed():
    for preset in all_presets():
        model, names = load_model(preset), set(ready_names(preset))
        for graph in ready_graphs(model):
            for batch, length in product((1, 2), ready_lengths(model, graph)):
                assert profile_name(graph, Regime.of(batch, length, model.inventory.windows)) in names, preset


def test_a_damaged_file_counts_as_missing(tmp_path, monkeypatch):
    path = tmp_path / "gpt2.xz"
    monkeypatch.setattr(ready, "ready_path", lambda _: path)
    entries = {"first": 1, "last": [digest(number) for number in range(20_000)], "equal": 1}
    try:
        write_ready(all_presets()["gpt2"], entries)
        assert {name: ready_entry("gpt2", name) for name in entries} == entries
        path.write_bytes(path.read_bytes()[:-100_000])
        ready._unpacked.clear()
        assert [ready_entry("gpt2", name) for name in (*entries, "other")] == [None] * 4
    finally:
        ready._unpacked.clear()


def test_they_total_at_most_15_mb():
    assert sum(path.stat().st_size for path in (PRESETS / "ready").iterdir()) <= 15e6


def test_they_were_traced_with_the_pinned_libraries():
    pins = dict(line.split("==") for line in (ROOT / "requirements.txt").read_text().splitlines() if "==" in line)
    for preset in all_presets():
        assert ready_entry(preset, "versions") == {name: pins[name] for name in library_versions()}, preset


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "every"),
    [
        ("gpt2-large", 17),
        ("llama-3.1-8b", 23),
        ("t5-3b", 21),
        ("mixtral-8x7b", 61),
        ("qwen3.5-27b", 53),
        ("qwen3-vl-8b", 18),
        ("whisper-small", 21),
    ],
)
def test_a_new_trace_gives_the_same(preset, every):
    """They were traced as a series, and these are traced one by one."""
    from calc.trace import jobs, ready_serving
    from calc.trace.profiling import profile_of
    from calc.trace.trainee import prepare
    from maintenance.rebuild import ready_profiles

    if ready_entry(preset, "versions") not in (None, library_versions()):
        pytest.skip("other libraries than the pinned ones are installed")
    own = all_presets()[preset]
    fresh = {"inventory": jobs.inventory(own.config), **ready_serving.ready_entries(own)}
    model = load_model(preset)
    for graph in ready_graphs(model)[::every]:
        fresh.update(ready_profiles(model, graph, lambda graph, regime: profile_of(prepare(own.config, graph), regime)))
    assert [name for name, entry in fresh.items() if ready_entry(preset, name) != json.loads(json.dumps(entry))] == []


def test_a_series_traces_twice_only_until_its_sizes_are_confirmed(monkeypatch):
    from calc.trace import series

    model, twice = load_model("gpt2"), []
    graph, trace_twice = ready_graphs(model)[0], series.profile_of
    monkeypatch.setattr(series, "profile_of", lambda *given: twice.append(given[1]) or trace_twice(*given))
    own = series.ProfileSeries(model.config)
    first, again = own.profile(graph, Regime()), own.profile(graph, Regime())
    own.profile(graph, Regime(single_sequence=True))  # its sizes have no batch in them, and so are new
    assert first == again and twice == [Regime(), Regime(single_sequence=True)]
