"""Plans whose names and values tempt a reader to misread them."""

from hypothesis import strategies as st

from calc.fleet.entries import parse_name
from calc.fleet.format import Plan
from tests.fleet.plans import BOUGHT, CLOUD, LAB, day

NAMES = [
    "<b>x</b>",
    "=1+1",
    "'=1",
    "-",
    "@a",
    "+1",
    "007",
    "1e5",
    "no",
    "NULL",
    "none",
    "a, b",
    "a; b",
    'say "hi"',
    "[1]",
]
NAMES += [
    "2027-01-04",
    "1.10",
    "#N/A",
    "Total",
    "équipe 日本",
    "a: b # c",
    "*a",
    "%{x}",
    "</script>",
    "n/a",
    "a",
    "b",
    "name",
]
letters = st.characters(categories=("L", "N", "P", "S"))
names = st.sampled_from(NAMES) | st.text(letters, min_size=1, max_size=12).map(parse_name)

TRAINING = {
    "model": st.sampled_from(["gpt2", "org/name", {"model_type": "llama", "hidden_size": 64}]),
    "tokens": st.integers(1, 10**15),
}
MORE_TRAINING = {
    "kind": st.just("training"),
    "gpu": st.sampled_from(["t4", {"base": "t4", "memory_gib": 12.5}]),
    "checkpointing": st.booleans(),
    "offload": st.just("none"),
    "lora_targets": st.sampled_from(["all-linear", ["q_proj", "v_proj"], ["q_proj"]]),
    "lora_modules_to_save": st.sampled_from([[], ["lm_head"]]),
    "lora_dropout": st.sampled_from([0, 0.125, 1e-7]),
    "measured_step_seconds": st.sampled_from([1.125, 1000, 12.5]),
    "seq_len": st.sampled_from([1000, 4096]),
}
MORE_SERVING = {
    "engine_version": st.sampled_from(["0.10", "0.19.0", "latest"]),
    "max_memory": st.just({"0": "20GiB", "cpu": "64GiB"}),
    "gpu_memory_utilization": st.just(0.95),
}
COMMON = {
    "team": names,
    "priority": st.integers(-3, 3),
    "earliest": st.sampled_from([day(0), f"{day(1)} 09:30"]),
    "deadline": st.sampled_from([day(8), f"{day(9)} 17:00"]),
}
jobs = st.fixed_dictionaries(
    {"scenario": st.fixed_dictionaries(TRAINING, optional=MORE_TRAINING)}, optional=COMMON | {"runs": st.integers(1, 9)}
)
services = st.fixed_dictionaries(
    {
        "scenario": st.fixed_dictionaries(
            {"kind": st.just("inference"), "model": st.just("gpt2")}, optional=MORE_SERVING
        )
    },
    optional=COMMON
    | {"concurrent_users": st.integers(1, 5000), "min_tokens_per_second": st.sampled_from([20, 12.125])},
)
bookings = st.fixed_dictionaries(
    {"gpus": st.integers(1, 2000), "hours": st.sampled_from([200, 0.5, 1.125, 1000, 12.25])},
    optional=COMMON | {"gpu": MORE_TRAINING["gpu"], "runs": st.integers(1, 9)},
)
pools = st.sampled_from([LAB, CLOUD, BOUGHT, BOUGHT | {"purchase_usd": 22.5, "running_usd_per_gpu_hour": 0.125}])
currencies = st.sampled_from([None, {"code": "EUR", "per_usd": 0.92}, {"code": "NOK", "per_usd": 10.125}])


@st.composite
def awkward_plans(draw):
    chosen = draw(st.lists(names, min_size=1, max_size=6, unique=True))
    workloads = [
        draw(jobs | services | bookings)
        | {"name": name, "after": [other for other in chosen[:place] if draw(st.booleans())]}
        for place, name in enumerate(chosen)
    ]
    fleet, budgets = [draw(pools) | {"name": draw(names)}], {draw(names): 1500.5}
    return Plan(start=day(0), fleet=fleet, workloads=workloads, team_budgets_usd=budgets, currency=draw(currencies))
