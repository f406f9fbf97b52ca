import json
import shlex
from itertools import product

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import calc
from calc.cli import vramplan
from calc.errors import UnavailableError
from calc.profiles import NeedsTrace
from calc.report.advice import option_title
from calc.search import trials
from calc.search.advisor import rules_from, search
from calc.search.trials import Caps
from tests.configs.helpers import SAMPLES

TOO_BIG = {
    "model": "llama-3.2-1b",
    "gpu": "a100-sxm-40gb",
    "micro_batch": 12,
    "grad_accum": 1,
    "checkpointing": False,
    "optimizer": "adamw_torch",
}
SERVING = {"kind": "inference", "model": "llama-3.1-70b", "batch": 8}
GRAPH = "loss,attention,weight_dtype,autocast"  # locked where a test has no use for more traces


def global_batch(scenario):
    return scenario.micro_batch * scenario.grad_accum * scenario.gpus


def brute_force(base, axes):
    """Every combination that fits, with how many fields it changes."""
    now = calc.estimate(base).scenario
    for choices in product(*axes):
        fields = {name: value for choice in choices for name, value in choice.items()}
        try:
            result = calc.estimate(base | fields)
        except calc.InputError:
            continue
        if result.verdict == "fits":
            yield result, sum(getattr(now, name) != value for name, value in fields.items())


def same_result_space(batch):
    return [
        [{"micro_batch": size, "grad_accum": batch // size} for size in range(1, batch + 1) if batch % size == 0],
        [{"checkpointing": False}, {"checkpointing": True}],
        [{"optimizer": "adamw_torch"}, {"optimizer": "adamw_torch_fused"}],
        [{"loss": "standard"}, {"loss": "chunked"}, {"loss": "fused", "fused_kernels": True}],
    ]


@pytest.mark.parametrize("small_region", [10**6, 0], ids=["tried whole", "searched"])
@pytest.mark.parametrize("gpu", ["a100-sxm-40gb", "rtx-5090", "a100-sxm-80gb"])
def test_the_best_option_equals_brute_force(gpu, small_region):
    base = TOO_BIG | {"gpu": gpu}
    fitting = list(brute_force(base, same_result_space(12)))
    rules = rules_from("sharding,offload,offload_checkpoints,weight_dtype", ())
    advice = search(calc.Scenario(**base), "speed", rules, small_region=small_region)
    assert advice.options[0].result.step_seconds == pytest.approx(min(result.step_seconds for result, _ in fitting))
    assert len(advice.ranked_by("changes").options[0].changes) == min(changes for _, changes in fitting)


def test_the_cheapest_hardware_equals_brute_force():
    base = TOO_BIG | {"micro_batch": 2, "grad_accum": 4, "tokens": 2048 * 8 * 1000}
    cards = [
        card.id
        for card in calc.hardware.gpus.all_gpus().values()
        if card.usd_per_hour and card.traits.cuda and card.traits.ampere_features
    ]
    counts = [{"gpus": gpus, "grad_accum": 4 // gpus} for gpus in (1, 2, 4)]
    fitting = brute_force(base, [[{"gpu": card} for card in cards], counts])
    advice = calc.advise(
        base,
        rank="cost",
        allow="gpu,gpus",
        lock=f"{GRAPH},micro_batch,checkpointing,optimizer,offload,reduce_bucket_size",
    )
    assert advice.options[0].usd <= min(result.run_usd for result, _ in fitting if result.run_usd) * (1 + 1e-9)
    assert advice.options[0].usd == pytest.approx(advice.options[0].result.run_usd)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {"model": st.just("llama-3.2-1b"), "gpu": st.sampled_from(["rtx-3060-12gb", "l4", "h100-sxm"])},
        optional={
            "micro_batch": st.sampled_from([3, 16]),
            "grad_accum": st.sampled_from([2, 7]),
            "gpus": st.sampled_from([2, 6]),
            "checkpointing": st.booleans(),
            "host_ram_gib": st.just(16),
            "sharding": st.sampled_from(["zero2", "fsdp1"]),
        },
    ),
    st.sets(
        st.sampled_from(
            ["micro_batch", "grad_accum", "checkpointing", "optimizer", "sharding", "offload", "weight_dtype"]
        )
    ),
    st.sets(st.sampled_from(["lora", "gpus"])),
)
def test_every_option_fits_and_keeps_to_the_rules(fields, locked, allowed):
    advice = calc.advise(fields, lock={"loss", *locked}, allow=allowed)
    now = advice.current.scenario
    assert [option.alters_result for option in advice.options] == sorted(
        option.alters_result for option in advice.options
    )
    assert bool(advice.options) != bool(advice.closest)
    for option in advice.options:
        run = option.scenario
        assert calc.estimate(run.to_dict()).verdict == option.result.verdict == "fits"
        assert all(getattr(run, name) == getattr(now, name) for name in locked)
        assert calc.estimate(fields | option.changes).scenario == run
        assert all(value != getattr(now, name) for name, value in option.changes.items() if name not in locked)
        assert run.gpu == now.gpu
        assert run.gpus == now.gpus or "gpus" in allowed
        assert run.method == "full" or ("lora" in allowed and option.alters_result)
        if not option.alters_result:
            assert (global_batch(run), run.weight_dtype, run.optimizer) == (
                global_batch(now),
                now.weight_dtype,
                now.optimizer,
            )


def test_when_nothing_fits_it_says_what_comes_closest_and_by_how_much():
    fields = {"model": "llama-3.2-1b", "gpu": {"base": "l4", "memory_gib": 4}}
    advice = calc.advise(fields, lock="sharding,offload")
    assert not advice.options
    assert "lacks" in advice.headline
    enough = {"base": "l4", "memory_gib": 4 + advice.closest.short_bytes / 2**30 + 0.001}
    assert calc.estimate(advice.closest.scenario.to_dict() | {"gpu": enough}).verdict == "fits"


def test_when_it_fits_already_it_shows_what_is_faster():
    advice = calc.advise({"model": "llama-3.2-1b", "grad_accum": 4}, lock=GRAPH)
    assert advice.options[0].changes["checkpointing"] is False
    assert advice.options[0].result.step_seconds < advice.current.step_seconds


def test_a_saving_is_the_difference_that_one_change_makes():
    advice = calc.advise(TOO_BIG)
    assert {"checkpointing": True} in [saving.changes for saving in advice.savings]
    before = max(phase.allocated_bytes for phase in advice.current.phases.values())
    for saving in advice.savings:
        after = max(phase.allocated_bytes for phase in calc.estimate(TOO_BIG | saving.changes).phases.values())
        nccl = 392 * 2**20 if "sharding" in saving.changes else 0
        assert saving.saved_bytes == before - after - nccl


def test_options_in_the_users_own_tool_come_before_faster_ones_in_another():
    options = calc.advise({"model": "llama-3.1-8b", "gpu": "rtx-4090", "method": "lora", "micro_batch": 8}).options
    same = [option for option in options if not option.alters_result]
    assert (same[0].scenario.sharding, same[-1].scenario.sharding) == ("none", "zero3")
    assert same[-1].seconds < same[0].seconds and option_title(same[-1]).endswith("(another framework)")


def test_qlora_is_tried_only_where_allowed():
    fields = {"model": "llama-3.2-1b", "gpu": {"base": "l4", "memory_gib": 3}, "seq_len": 512}
    assert not calc.advise(fields, lock="offload,sharding").options
    assert {
        option.scenario.method for option in calc.advise(fields, lock="offload,sharding", allow="QLoRA").options
    } == {"qlora"}


def test_serving_tries_quantisation_the_cache_the_context_and_parallelism():
    long = SERVING | {"model": "llama-3.1-8b", "gpu": "l4", "context": "32k", "batch": 2}
    one_card = [*calc.advise(SERVING).options, *calc.advise(long, lock="quantization").options]
    assert {"quantization", "kv_dtype", "context"} <= {name for option in one_card for name in option.changes}
    assert all(option.result.verdict == "fits" for option in one_card)
    best = calc.advise(SERVING | {"gpus": 4}, rank="cost").options[0]
    assert (best.alters_result, best.scenario.batch * best.result.replicas) == (False, 32)
    splits = [
        [
            {"tensor_parallel": tp, "pipeline_parallel": pp, "batch": 8 * tp * pp}
            for tp, pp in product((1, 2, 4), repeat=2)
        ]
    ]
    costs = [result.usd_per_million_tokens.expected for result, _ in brute_force(SERVING | {"gpus": 4}, splits)]
    assert best.usd == pytest.approx(min(costs))


def test_serving_offloads_to_keep_the_weights_whole():
    best = calc.advise({"kind": "inference", "model": "llama-3.1-8b", "gpu": "rtx-3060-12gb", "context": 2048}).options[
        0
    ]
    assert (best.alters_result, best.scenario.engine, best.result.verdict) == (False, "transformers", "fits")
    assert best.result.host_bytes > 0


@pytest.fixture
def untraced(monkeypatch):
    """Pretends that every loss but the standard one needs a trace, and lists the traces that ran."""
    ran, known, estimate = [], set(), trials.estimate

    def pretending(scenario):
        if scenario.loss != "standard" and scenario.loss not in known:
            if not ran or ran[-1] is not scenario:
                ran.append(scenario)
                raise NeedsTrace
            known.add(scenario.loss)
        return estimate(scenario)

    monkeypatch.setattr(trials, "estimate", pretending)
    return known


def test_options_from_known_profiles_come_before_any_trace(untraced):
    reports = []
    search(
        calc.Scenario(**TOO_BIG), "speed", rules_from((), ()), lambda advice: reports.append((advice, set(untraced)))
    )
    first, traced = reports[0]
    assert first.options
    assert not traced


@pytest.mark.parametrize(("caps", "words"), [(Caps(traces=0), "0 traces"), (Caps(estimates=30), "30 estimates")])
def test_a_cap_ends_the_search_with_what_it_has(untraced, caps, words):
    advice = search(calc.Scenario(**TOO_BIG), "speed", rules_from((), ()), caps=caps)
    assert (advice.complete, bool(advice.options)) == (False, True)
    assert words in advice.notes[0]


def test_a_worker_that_fails_costs_only_the_untraced_options(monkeypatch):
    def failing(scenario, estimate=trials.estimate):
        if scenario.loss != "standard":
            raise UnavailableError("The tracing process died.")
        return estimate(scenario)

    monkeypatch.setattr(trials, "estimate", failing)
    advice = calc.advise(TOO_BIG)
    assert advice.options
    assert "died" in advice.notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"lock": "microbatch"}, "micro_batch"), ({"allow": "tpu"}, "allow"), ({"rank": 3}, "rank")],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(calc.InputError, match=message):
        calc.advise(TOO_BIG, **arguments)


@pytest.mark.slow
def test_the_command_goes_from_a_file_to_flags_and_lines_that_fit():
    arguments = [str(SAMPLES / "llamafactory.yaml"), "--gpu", "rtx-3060-12gb"]
    rules = ["--lock", "offload,sharding", "--allow", "qlora"]
    shown = CliRunner().invoke(vramplan, ["advise", *arguments, *rules]).stdout
    assert "Does not fit" in shown
    assert "--- llamafactory.yaml" in shown
    assert "chunked" not in shown  # LLaMA-Factory has no such loss
    assert "can't express" not in shown
    flags = shlex.split(next(line for line in shown.splitlines() if line.startswith("  --")))
    assert CliRunner().invoke(vramplan, ["export", "scenario", *arguments, *flags]).stderr.startswith("Fits")
    options = json.loads(CliRunner().invoke(vramplan, ["advise", "--json", *arguments, *rules]).stdout)["options"]
    assert {"scenario", "changes", "result"} <= options[0].keys()


def test_the_search_finds_an_option_that_takes_several_changes_at_once():
    """Here the fastest does without checkpointing, which takes offload and a fused loss."""
    scenario = calc.Scenario(
        model="llama-3.2-3b", gpu="l4", micro_batch=2, grad_accum=6, seq_len=1536, host_ram_gib=256
    )
    searched, whole = (
        search(scenario, "speed", rules_from("weight_dtype,optimizer", ()), small_region=size) for size in (0, 10**6)
    )
    assert searched.options[0].seconds == pytest.approx(whole.options[0].seconds)
    assert searched.options[0].changes["checkpointing"] is False
