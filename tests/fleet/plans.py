"""Seeded plans for the tests: fleets small enough to be fought over."""

from datetime import date, timedelta
from random import Random

START = date(2027, 1, 4)
LAB = {"name": "lab", "gpu": "h100-sxm", "nodes": 1, "gpus_per_node": 8, "host_ram_gib": 1024, "usd_per_gpu_hour": 2.5}
# A node costs 210,240 / 3 / 8,760 = $8 an hour to own, which is $1 for each GPU.
BOUGHT = {name: value for name, value in LAB.items() if name != "usd_per_gpu_hour"}
BOUGHT |= {"purchase_usd": 210_240, "lifetime_years": 3, "running_usd_per_gpu_hour": 0.5}
CLOUD = LAB | {"name": "cloud", "nodes": 4, "usd_per_gpu_hour": 3, "cloud": True}

# With these stated, the planner has none of the advisor's choices to try.
AS_STATED = {"checkpointing": True, "offload_checkpoints": False, "loss": "standard", "allocator": "default"}


def day(offset):
    return (START + timedelta(days=offset)).isoformat()


def plan_of(*workloads, fleet=(LAB,), **fields):
    return {"version": 1, "start": day(0), "end": day(29), "fleet": list(fleet), "workloads": list(workloads)} | fields


def job(name, scenario=None, **fields):
    scenario = {"model": "llama-3.2-1b", "tokens": 10**9} | (scenario or {})
    return {"name": name, "team": "applied", "scenario": scenario} | fields


def service(name, scenario=None, **fields):
    scenario = {"kind": "inference", "model": "llama-3.1-8b", "context": 8192} | (scenario or {})
    return {"name": name, "team": "applied", "scenario": scenario, "concurrent_users": 40} | fields


def booking(name, gpus=8, hours=200, **fields):
    return {"name": name, "team": "applied", "gpus": gpus, "hours": hours} | fields


def random_plan(seed, size):
    random = Random(seed)
    fleet = [
        {
            "name": f"pool-{number}",
            "gpu": random.choice(["h100-sxm", "a100-sxm-80gb", "a100-sxm-40gb", "l4", "rtx-4090"]),
            "nodes": random.randint(1, 3),
            "gpus_per_node": random.choice([1, 2, 4, 6, 8]),
            "host_ram_gib": random.choice([48, 128, 256, 1024]),
            "usd_per_gpu_hour": random.choice([0, 0.5, 1.25, 3]),
            "cloud": random.random() < 0.4,
        }
        for number in range(random.randint(1, 3))
    ]
    workloads = []
    for number in range(size):
        model, first = random.choice(["llama-3.2-1b", "llama-3.2-3b", "llama-3.1-8b"]), random.randint(0, 6)
        fields = {"team": random.choice("abc"), "priority": random.randint(0, 2)}
        fields |= {"earliest": day(first)} if random.random() < 0.5 else {}
        fields |= {"deadline": day(first + random.randint(0, 9))} if random.random() < 0.7 else {}
        fields |= {"after": [f"w{random.randrange(number)}"]} if number and random.random() < 0.3 else {}
        scenario = {"model": model} | ({"gpus": random.choice([1, 2, 4, 8])} if random.random() < 0.2 else {})
        if random.random() < 0.25:
            fields |= {"min_tokens_per_second": 25} if random.random() < 0.5 else {}
            workloads.append(service(f"w{number}", scenario, concurrent_users=random.randint(1, 150), **fields))
        else:
            scenario |= {"tokens": random.randint(1, 30) * 10**8, "seq_len": random.choice([1024, 4096])}
            scenario |= {"offload": "optimizer"} if random.random() < 0.2 else {}
            scenario |= AS_STATED if model != "llama-3.2-1b" else {}  # each model's choices take traces
            workloads.append(job(f"w{number}", scenario, runs=random.randint(1, 2), **fields))
    switches = {"allow_tight": random.random() < 0.2, "allow_late": random.random() < 0.2}
    return plan_of(*workloads, fleet=fleet, objective=random.choice(["cost", "time"]), **switches)


def tiny_plan(seed):
    random = Random(seed)
    fleet = [
        LAB | {"nodes": 2, "gpus_per_node": random.choice([1, 2]), "host_ram_gib": random.choice([40, 256])},
        LAB | {"name": "slow", "gpu": "a100-sxm-40gb", "gpus_per_node": 2, "usd_per_gpu_hour": random.choice([0.5, 2])},
    ]
    workloads = []
    for number in range(4):
        first = random.choice([0, 0, 1])
        fields = {
            "priority": random.randint(0, 1),
            "earliest": day(first),
            "deadline": day(first + random.randint(0, 1)),
        }
        if number == 3 and random.random() < 0.5:
            split = {"tensor_parallel": 1, "pipeline_parallel": 1}
            workloads.append(service(f"w{number}", split, concurrent_users=random.choice([10, 70]), **fields))
            continue
        fields |= {"after": [f"w{number - 1}"]} if number and random.random() < 0.25 else {}
        scenario = {"sharding": "zero2", "offload": random.choice(["none", "none", "optimizer"]), "grad_accum": 16}
        scenario |= AS_STATED
        workloads.append(job(f"w{number}", scenario | {"tokens": random.randint(20, 130) * 10**8}, **fields))
    return plan_of(*workloads, fleet=fleet, objective=random.choice(["cost", "time"]))
