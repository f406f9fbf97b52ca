"""The engines, by the names that a scenario gives them."""

from calc.scenario import Scenario
from calc.serving.generate import Transformers
from calc.serving.job import Engine
from calc.serving.llama_cpp import LlamaCpp
from calc.serving.sglang import Sglang
from calc.serving.vllm import Vllm

ENGINES: dict[str, type[Engine]] = {
    "vllm": Vllm,
    "sglang": Sglang,
    "transformers": Transformers,
    "llama.cpp": LlamaCpp,
}
MAC_ENGINE = "llama.cpp"  # what a Mac takes by default
ENGINES_FIELDS = tuple(dict.fromkeys(name for engine in ENGINES.values() for name in engine.fields))
# An engine without a pool ignores these with a remark. It refuses the other fields that it doesn't take.
POOL_FIELDS = ("engine_version", "gpu_memory_utilization", "max_batched_tokens", "max_sequences")


def is_measured(scenario: Scenario) -> bool:
    return bool(scenario.measured_token_seconds or scenario.measured_first_token_seconds)
