"""vLLM as an engine: its defaults, its scheduler and what a result says about it."""

from collections.abc import Iterator
from typing import Any

from calc.hardware.gpus import Gpu
from calc.job.mesh import Mesh
from calc.models.inventory import Inventory
from calc.models.source import Model
from calc.results.notes import Bound, Note, doubt, remark, warning
from calc.scenario import Scenario
from calc.serving import vllm_checks
from calc.serving.cache import token_bytes
from calc.serving.cache_layout import load_layout
from calc.serving.job import Load, ServingJob, generates
from calc.serving.memory import Memory
from calc.serving.pipeline import pipeline
from calc.serving.pools import PooledEngine, default_step_tokens, rope_tables, stretched, transient_bytes
from calc.serving.rates import Scheduling
from calc.serving.vllm_memory import GRAPH_BYTES_PER_LAYER, fullest_memory, sequence_cap, within_blocks
from calc.serving.vllm_versions import (
    LARGE_CARD_GIB,
    LARGEST_CARD_GIB,
    NEWEST,
    SORT_MEASURED_BEFORE,
    SORTS_BEFORE,
    batch_limits,
    number_of,
    version_of,
)
from calc.serving.weights import config_count
from calc.units import MIB

_FIRST_CHECKED, _LAST_CHECKED = (0, 12), (0, 19)
_GRAPH_TOKENS = 512  # the largest step that it captures (config/vllm.py)
_YARN_AS_STATED = (0, 30)  # In earlier versions, the limit is the original length times the factor.
_ALREADY_STRETCHED = ("su", "longrope", "llama3", "yarn", "deepseek_yarn", "deepseek_llama_scaling", "proportional")


class Vllm(PooledEngine):
    title = "vLLM"
    program = "vllm"
    working = "the peak of its profiling run, and the runner's buffers"
    card_steps_gib = (LARGE_CARD_GIB, LARGEST_CARD_GIB)
    long_context_variable = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"
    joins_expert_replicas = True
    emulates_bf16 = False

    @classmethod
    def defaults(cls, given: Scenario, model: Model, gpu: Gpu, mesh: Mesh, load: Load) -> dict[str, Any]:
        sequences = given.max_sequences or (1 if given.input_tokens else load.batch)
        tokens = max(batch_limits(gpu)[0], sequences)  # It refuses fewer tokens than sequences.
        return {
            "engine_version": NEWEST,
            "gpu_memory_utilization": version_of(given.engine_version).utilization,
            "max_batched_tokens": default_step_tokens(tokens, model, load),
        }

    @staticmethod
    def default_dtype(model: Model, gpu: Gpu) -> str:
        return "fp32" if gpu.half_dtype == "fp16" and vllm_checks.refuses_fp16(model) else gpu.half_dtype

    @staticmethod
    def length_limit(inventory: Inventory, version: str) -> int | None:
        """After config/model.py, _get_and_verify_max_len."""
        limit = inventory.max_length
        if not limit or "gemma3" in str(inventory.config.get("model_type")):
            return limit
        for table in rope_tables(inventory):
            if table.get("rope_type") == "yarn" and number_of(version) < _YARN_AS_STATED:
                return stretched(config_count(table, "original_max_position_embeddings") or limit, table)
            if table.get("rope_type") not in _ALREADY_STRETCHED and table.get("factor"):
                return stretched(limit, table)
        return max(limit, config_count(inventory.config, "model_max_length"))

    def memory(self, job: ServingJob) -> Memory:
        return fullest_memory(self, job)

    def refusals(self, job: ServingJob, memory: Memory) -> Iterator[Note]:
        return vllm_checks.refusals(self, job, memory)

    def scheduling(self, job: ServingJob) -> Scheduling:
        return Scheduling(
            budget=self.max_batched_tokens,
            most_sequences=self.max_sequences or batch_limits(job.gpu)[1],
            mixes=True,
            graph_tokens=_GRAPH_TOKENS,
            overlaps_stages=True,
        )

    def doubts(self, job: ServingJob) -> Iterator[Note]:
        if not SORT_MEASURED_BEFORE <= number_of(self.version) < SORTS_BEFORE:
            return
        last = pipeline(job.weights, job.layout, job.stages)[-1]
        tokens, cap = self.max_batched_tokens, sequence_cap(self, job)
        more = transient_bytes(job, last, tokens, cap, sorts=True) - transient_bytes(job, last, tokens, cap)
        if more:
            wording = (
                "vLLM {version} sorts the logits of {cap:,} sequences as it sizes the cache, which may take "
                "{more:bytes} from it. A lower max_sequences takes less."
            )
            left_out = ("the sampler's sort",)
            yield doubt("sampler_sort", left_out, Bound(more), wording, version=self.version, cap=cap, more=more)

    def warnings(self, job: ServingJob, memory: Memory) -> Iterator[Note]:
        yield from self.stretch_warnings(job)
        if memory.verdict != "oom" and memory.device.expected > job.gpu.memory_bytes:
            wording = "CUDA graphs come on top of this version's budget, and may not fit. Lower gpu_memory_utilization."
            yield warning("graphs_over_budget", wording)
        cap, usual = chosen_cap(job, memory), batch_limits(job.gpu)[1]
        if not self.max_sequences and cap and memory.state_blocks and within_blocks(memory.state_blocks) < usual:
            wording = (
                "Start it with --max-num-seqs {cap}, as our export does. Each running sequence takes one of the "
                "cache's {blocks:,} blocks, and vLLM refuses more, such as its default of {usual:,}."
            )
            yield warning("own_sequence_cap", wording, cap=cap, blocks=memory.state_blocks, usual=usual)
        if not job.load.input_tokens:  # With traffic, its notes say who waits.
            yield from self._queue_warnings(job.load.batch, memory)

    def _queue_warnings(self, batch: int, memory: Memory) -> Iterator[Note]:
        cap = self.max_sequences
        queues = "vLLM runs only {cap:,} of these sequences at once, and queues the rest. Raise {field}."
        if cap and batch > cap:
            yield warning("over_sequence_cap", queues, cap=cap, field="max_sequences")
        elif not cap and batch > self.max_batched_tokens:
            yield warning("over_sequence_cap", queues, cap=self.max_batched_tokens, field="max_batched_tokens")
        elif cap and memory.verdict == "fits" and memory.concurrency < cap:
            wording = (
                "max_sequences is a cap of {cap:,}, and reserves nothing. The cache holds {held:,} at the full "
                "context; more run at once only where they are shorter, and the rest wait."
            )
            yield remark("sequence_cap", wording, cap=cap, held=int(memory.concurrency))

    def notes(self, job: ServingJob) -> Iterator[Note]:
        yield from self._version_notes()
        batch, (tokens, sequences) = job.load.batch, batch_limits(job.gpu)
        if not self.max_sequences and batch > sequences:
            wording = "vLLM runs {limit:,} sequences at once by default on this card. Set --max-num-seqs {batch}"
            wording += ", and --max-num-batched-tokens no lower." if batch > tokens else "."
            yield remark("sequence_limit", wording, limit=sequences, batch=batch)
        layers = job.layout.kinds
        if any(0 < layer.heads < job.ranks for layer in layers):
            wording = (
                "There are more GPUs than KV heads, so heads are replicated and more GPUs no longer shrink the cache."
            )
            yield remark("replicated_heads", wording)
        page_sizes = {token_bytes(layer, job.storage) for layer in layers} - {0}
        if len(page_sizes) > 1 or any(layer.compressed for layer in layers):
            wording = "This model's layers have pages of several sizes, whose packing in vLLM is only approximated."
            yield remark("mixed_pages", wording)
        if job.model.inventory.task == "seq2seq":
            yield remark("rarely_served", "vLLM serves few encoder-decoder models. Check that it has this one.")

    def _version_notes(self) -> Iterator[Note]:
        number = number_of(self.version)
        if number > number_of(NEWEST):
            wording = "vLLM {version} is newer than we know, so it is sized as {newest}."
            yield remark("newer_version", wording, version=self.version, newest=NEWEST)
        elif not _FIRST_CHECKED <= number <= _LAST_CHECKED:
            yield remark(
                "unchecked_version",
                "The pool of vLLM {version} has never been checked on a GPU; those of 0.12 and 0.19 have. "
                "CUDA graphs are taken as {mib} MiB a layer.",
                version=self.version,
                mib=GRAPH_BYTES_PER_LAYER // MIB,
            )


def is_recurrent(model: Model) -> bool:
    return generates(model) and any(layer.recurrent for layer in load_layout(model).layers)


def chosen_cap(job: ServingJob, memory: Memory) -> int | None:
    """The max_num_seqs for vLLM's command, or None where its default serves.

    A job of any engine can be exported as that command, so this reads the scenario and not the engine's options.
    """
    scenario = job.scenario
    if scenario.max_sequences:
        return scenario.max_sequences
    usual = min(batch_limits(job.gpu)[1], scenario.max_batched_tokens)
    is_batch = scenario.batch > 1 and not scenario.input_tokens
    cap = min(scenario.batch, scenario.max_batched_tokens) if is_batch else usual
    if memory.state_blocks:
        cap = min(cap, max(within_blocks(memory.state_blocks), min(scenario.batch, int(memory.concurrency))))
    return cap if is_batch or cap < usual else None
