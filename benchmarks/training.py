"""An estimate from a known profile, and a new profile from a warm worker."""

from itertools import count
from typing import Any

import calc
from benchmarks.figures import Figure, median_seconds, seconds_of
from calc.models.presets import all_presets
from calc.store import PRESETS

_REPEATS = 300
_PIPELINED = {"framework": "megatron", "gpus": 16_384, "grad_accum": 16, "sharding": "zero1", "seq_len": 2**20}
_PIPELINED |= {"tensor_parallel": 8, "pipeline_parallel": 16, "virtual_stages": 4}
_SHARDED = {"sharding": "fsdp2", "shard_embeddings": True}


def _estimate_ms(**scenario: Any) -> float:
    """The allocated peak and the verdict, each at a length that it has not seen. All are far from the card's limit."""
    lengths = count(scenario.pop("seq_len"))

    def estimate() -> None:
        result: Any = calc.estimate(scenario | {"seq_len": next(lengths)})
        assert result.peak_allocated_bytes and result.verdict != "tight"

    return 1000 * median_seconds(estimate, _REPEATS)


def _whole_ms(**scenario: Any) -> float:
    lengths = count(2048)
    return 1000 * median_seconds(lambda: calc.estimate(scenario | {"seq_len": next(lengths)}).to_dict(), _REPEATS // 10)


def _new_profile_seconds(preset: str, **settings: object) -> float:
    """A config that no cache knows, so the time includes counting its parameters."""
    config = all_presets()[preset].config | {"initializer_range": 0.0123}
    return seconds_of(lambda: calc.estimate({"model": config, "micro_batch": 2, **settings}))


def run() -> list[Figure]:
    huge: dict[str, Any] = {"model": "llama-3.1-405b", "seq_len": 131_072}
    few, many = (min(_estimate_ms(**huge, gpus=gpus, sharding="fsdp2") for _ in range(3)) for gpus in (8, 16_384))
    figures = [
        Figure("Peak and verdict, GPT-2 large", _estimate_ms(model="gpt2-large", seq_len=512), "ms", at_most=2),
        Figure("The same, Llama 3.1 405B at 128k tokens", _estimate_ms(**huge), "ms", at_most=2),
        Figure("The same, FSDP2 on 16,384 GPUs", many, "ms", at_most=2),
        Figure("The same, ZeRO-3 on 16,384 GPUs", _estimate_ms(**huge, gpus=16_384, sharding="zero3"), "ms", at_most=2),
        Figure(
            "The same, Megatron's interleaved pipeline on 16,384 GPUs",
            _estimate_ms(**huge | _PIPELINED),
            "ms",
            at_most=2,
        ),
        Figure("16,384 GPUs against 8", many / few, "times as long", at_most=1.1),
        Figure(
            "Whole result, Llama 3.1 8B with LoRA", _whole_ms(model="llama-3.1-8b", method="lora"), "ms", at_most=30
        ),
        Figure("The same, in full on 8 GPUs", _whole_ms(model="llama-3.1-8b", **_SHARDED, gpus=8), "ms", at_most=30),
        Figure(
            "The same, 405B on 512 GPUs", _whole_ms(model="llama-3.1-405b", **_SHARDED, gpus=512), "ms", at_most=100
        ),
    ]
    _new_profile_seconds("gpt2")  # starts the worker
    others = [
        _new_profile_seconds("llama-3.1-70b", method="qlora"),
        _new_profile_seconds("gemma-3-27b", method="lora"),
        _new_profile_seconds("t5-11b", method="lora"),
        _new_profile_seconds("gpt3-175b", objective="dpo"),
    ]
    ready = sum(path.stat().st_size for path in (PRESETS / "ready").iterdir())
    return [
        *figures,
        Figure("New profile, Llama 3.1 8B full fine-tune", _new_profile_seconds("llama-3.1-8b"), "s", at_most=2),
        Figure("New profile, Llama 3.1 405B full fine-tune", _new_profile_seconds("llama-3.1-405b"), "s", at_most=2),
        Figure("New profile, slowest of four other dense cases", max(others), "s", at_most=5),
        Figure("Ready profiles", ready / 1e6, "MB", at_most=15),
    ]
