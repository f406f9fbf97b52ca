"""The engines behind one door, and searches for what would fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from calc.inference import generate, llama_cpp, vllm
from calc.inference.deployment import Deployment, Memory
from calc.inference.result import Split
from calc.scenario import GPUS_PER_NODE

MOST_GPUS_SEARCHED = 64


@dataclass(frozen=True)
class Engine:
    title: str
    refusal: Callable[[Deployment], str | None]
    memory: Callable[[Deployment], Memory]
    notes: Callable[[Deployment], Iterator[str]]


ENGINES = {
    "vllm": Engine("vLLM", vllm.refusal, vllm.memory, vllm.notes),
    "transformers": Engine("transformers", generate.refusal, generate.memory, generate.notes),
    "llama.cpp": Engine("llama.cpp", llama_cpp.refusal, llama_cpp.memory, llama_cpp.notes),
}


def memory_of(deployment: Deployment) -> Memory:
    return ENGINES[deployment.loading.engine].memory(deployment)


def split_refusal(deployment: Deployment) -> str | None:
    if deployment.stages > (depth := max(deployment.model.inventory.depth, 1)):
        return f"{depth} layers can't fill {deployment.stages} pipeline stages"
    return ENGINES[deployment.loading.engine].refusal(deployment)


def concurrency_at(deployment: Deployment, context: int) -> float:
    return memory_of(replace(deployment, context=context)).concurrency


def longest_context(deployment: Deployment) -> int | None:
    """The longest context, under the one asked for, at which the batch fits."""
    if memory_of(replace(deployment, context=1)).verdict != "fits":
        return None
    fitting, failing = 1, deployment.context
    while failing - fitting > 1:
        middle = (fitting + failing) // 2
        if memory_of(replace(deployment, context=middle)).verdict == "fits":
            fitting = middle
        else:
            failing = middle
    return fitting


def fewest_gpus(deployment: Deployment) -> Split | None:
    """Tensor parallel stays inside a node, and is preferred to a pipeline of as many GPUs."""
    least = max(1, deployment.split(1, 1).weights.total // deployment.gpu.memory_bytes)
    for gpus in range(least, MOST_GPUS_SEARCHED + 1):
        in_node, uneven = divmod(gpus, -(-gpus // GPUS_PER_NODE))
        for ranks in (ranks for ranks in range(in_node, 0, -1) if in_node % ranks == 0 and not uneven):
            candidate = deployment.split(ranks, gpus // ranks)
            if not split_refusal(candidate) and memory_of(candidate).verdict == "fits":
                return Split(ranks, gpus // ranks)
    return None
