"""Side by side with `accelerate estimate-memory`, and with torch's MemTracker on the same step."""

import os
import statistics
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import calc
from benchmarks.figures import Figure, median_seconds, seconds_of
from calc.models.presets import all_presets

_HUB_MODEL = "openai-community/gpt2"
_STEP: dict[str, Any] = {"micro_batch": 2, "seq_len": 2048, "weight_dtype": "bf16", "autocast": "none"}


def _seconds_by_turns(commands: list[list[str]], turns: int) -> list[float]:
    """Each one's median. A first turn is not timed: it leaves the bytecode that an installed package has."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    runs = [partial(subprocess.run, command, check=True, capture_output=True, env=environment) for command in commands]
    timed = [[seconds_of(run) for run in runs] for _ in range(1 + turns)][1:]
    return [statistics.median(seconds) for seconds in zip(*timed, strict=True)]


def _commands() -> list[Figure]:
    tools = Path(sys.executable).parent
    estimate = [sys.executable, "-m", "calc", "estimate"]
    accelerate = [str(tools / "accelerate"), "estimate-memory", _HUB_MODEL, "--library_name", "transformers"]
    theirs, ours = _seconds_by_turns([accelerate, [*estimate, "--model", _HUB_MODEL]], 5)
    [with_fix] = _seconds_by_turns([[*estimate, "--model", "llama-3.1-8b"]], 5)
    return [
        Figure("`vramplan estimate` on a preset", ours, "s"),
        Figure("The same, against `accelerate estimate-memory`", theirs / ours, "times faster", at_least=7),
        Figure("A run that does not fit, with the search for its best fix", with_fix, "s"),
    ]


def _mem_tracker_seconds(config: dict[str, object]) -> float:
    """Building the model and tracking one step on fake tensors; the imports are not timed."""
    import torch
    import transformers
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed._tools.mem_tracker import MemTracker

    model_class, settings = transformers.LlamaForCausalLM, transformers.AutoConfig.for_model(**config)

    def track() -> None:
        with FakeTensorMode():
            model = model_class._from_config(settings, dtype=torch.bfloat16).train()
            model.activation_checkpointing_enable()
            optimizer = torch.optim.AdamW(model.parameters())
            tokens = torch.ones(_STEP["micro_batch"], _STEP["seq_len"], dtype=torch.long)
            tracker = MemTracker()
            tracker.track_external(model, optimizer)
            with tracker:
                model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
                optimizer.step()

    return seconds_of(track)


def run() -> list[Figure]:
    commands = _commands()
    config = all_presets()["llama-3.1-8b"].config | {"initializer_range": 0.0321}
    calc.estimate({"model": "125M"})  # starts the worker
    lengths = count(_STEP["seq_len"])  # so that no result is remembered

    def estimate() -> None:
        result: Any = calc.estimate({"model": config, **_STEP, "seq_len": next(lengths)})
        assert result.peak_allocated_bytes

    from_none, known = seconds_of(estimate), median_seconds(estimate, 100)
    tracker = _mem_tracker_seconds(config)
    return [
        *commands,
        Figure("MemTracker on a step of Llama 3.1 8B", tracker, "s"),
        Figure("Our estimate of it, from a known profile", tracker / known, "times faster", at_least=1000),
        Figure("Our estimate of it, from none", tracker / from_none, "times faster", at_least=10),
    ]
