"""Serving predictions beside other people's measurements, from presets/measured."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass

from calc.inference.serving import estimate_inference
from calc.scenario import Scenario, field_specs
from calc.store import PRESETS
from calc.units import GIB, MIB

CREDITS = {
    "vllm-h100": "llm-d-planner (Apache-2.0): vLLM 0.19 start-up logs on H100s",
    "vllm-other": "kyuz0/amd-r9700-vllm-toolboxes: vLLM 0.12 start-up logs on four other cards",
    "llama.cpp": "XiongjieDai/GPU-Benchmarks-on-LLM-Inference, and logs posted to ikawrakow/ik_llama.cpp",
}
NEVER_CHECKED = (
    "vLLM after 0.19, whose pool follows its source",
    "vLLM with recurrent, chunked or sparse-attention layers",
    "the peak of transformers' generate, and device maps",
    "llama.cpp's working memory, and its speed with layers in RAM",
    "time to the first token, decode rates of a batch, and every rate of vLLM and transformers",
)


@dataclass(frozen=True)
class Comparison:
    group: str  # a key of CREDITS
    run: str
    figure: str
    predicted: float
    measured: float
    source: str

    @property
    def error_percent(self) -> float:
        return 100 * (self.predicted / self.measured - 1)


def _runs(table: str, engine: str) -> Iterator[tuple[dict[str, str], Scenario, str]]:
    with (PRESETS / "measured" / table).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            fields = {name: value for name, value in row.items() if name in field_specs()}
            scenario = Scenario(kind="inference", engine=engine, **fields)
            settings = [
                row["model"],
                row["gpu"],
                row["quantization"] or row.get("weight_dtype"),
                f"{row['context']} tokens",
            ]
            settings += [f"{row['kv_dtype']} cache"] * (row["kv_dtype"] not in ("", "auto"))
            sizes = (("TP", scenario.tensor_parallel), ("PP", scenario.pipeline_parallel))
            settings += [f"{name} {size}" for name, size in sizes if size > 1]
            yield row, scenario, ", ".join(filter(None, settings))


def serving_comparisons() -> list[Comparison]:
    found = []
    for row, scenario, run in _runs("serving.csv", "vllm"):
        result = estimate_inference(scenario)
        for figure, predicted, column in (
            ("weights (GiB)", result.weights_bytes / GIB, "weights_gib"),
            ("cache pool (GiB)", result.kv_pool_bytes / GIB, "kv_pool_gib"),
            ("concurrency", result.max_concurrency, "max_concurrency"),
        ):
            found.append(Comparison(row["group"], run, figure, predicted, float(row[column]), row["source"]))
    for row, scenario, run in _runs("decode.csv", "llama.cpp"):
        result = estimate_inference(scenario)
        for figure, predicted, column in (
            ("GGUF file (GiB)", result.checkpoint_bytes / GIB, "file_gib"),
            ("cache (MiB)", result.kv_bytes_per_sequence / MIB, "cache_mib"),
            ("decode (tokens/s)", result.decode_tokens_per_second.expected, "tokens_per_second"),
        ):
            if row[column]:
                found.append(Comparison("llama.cpp", run, figure, predicted, float(row[column]), row["source"]))
    return found
