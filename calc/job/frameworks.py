"""What each training framework defaults to, how it holds a model's states, and what it refuses."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from calc.hardware.gpus import Gpu
from calc.job.mesh import split_gpus
from calc.models.source import Model
from calc.results.notes import Note, remark
from calc.scenario import Scenario, is_set
from calc.training.shardings import SHARDINGS, Sharding
from calc.training.shardings.megatron import Megatron
from calc.training.shardings.staged_fsdp import StagedFsdp2

if TYPE_CHECKING:
    from calc.models.decoder import Decoder


class Transformers:
    """With accelerate: distributed/ in the one, and parallelism_config.py in the other."""

    fields: ClassVar[tuple[str, ...]] = ()  # the scenario fields that only some frameworks read
    idle: ClassVar[tuple[str, ...]] = ()  # and those that this one alone does not
    shardings: ClassVar[tuple[str, ...]] = tuple(SHARDINGS)
    has_own_model = False

    def defaults(self, given: Scenario, gpus: int, gpu: Gpu) -> dict[str, Any]:
        is_ulysses = given.context_parallel_kind == "all_to_all" and given.context_parallel > 1
        holders = gpus // given.tensor_parallel
        is_split = split_gpus(given) * given.expert_parallel > 1
        sharding = "none" if holders <= 1 else "zero3" if is_ulysses else "fsdp2" if is_split else "ddp"
        is_deepspeed = is_set(given, "sharding") and given.sharding.startswith("zero") and given.context_parallel > 1
        return {"sharding": sharding, "context_parallel_kind": "all_to_all" if is_deepspeed else "all_gather"}

    def sharding(self, run: Scenario) -> type[Sharding]:
        return SHARDINGS[run.sharding]

    def traced(self, model: Model) -> Model:
        return model

    def refusals(self, run: Scenario, model: Model) -> Iterator[str]:
        tensor, context, expert = run.tensor_parallel, run.context_parallel, run.expert_parallel
        if run.pipeline_parallel > 1:
            yield "transformers' pipeline is for inference only. Set framework to megatron or torchtitan."
        if tensor * context * expert == 1:
            return
        if run.task != "causal_lm" or run.objective not in ("sft", "dpo") or run.images:
            yield "We split only a causal language model on text, under sft or dpo."
        if tensor * expert > 1 and (run.quantization != "none" or run.shared_groups):
            yield "Tensor and expert parallelism take neither quantised nor shared weights."
        if tensor * expert > 1 and run.gpus > tensor and run.sharding != "fsdp2":
            yield "Beside tensor or expert parallelism, transformers shares the work with fsdp2 only."
        if tensor > 1 and run.loss != "standard":
            yield "Under tensor parallelism transformers gathers whole logits. Set loss to standard."
        if expert > 1 and (expert % tensor or run.gpus // context % expert):
            yield "In transformers, expert_parallel must be a multiple of tensor_parallel, and divide the GPUs."
        if context > 1 and (run.context_parallel_kind == "all_to_all") != run.sharding.startswith("zero"):
            yield "In accelerate, all_to_all (Ulysses) goes with ZeRO, and the other kinds of context with fsdp2."
        if context > 1 and run.context_parallel_kind != "all_to_all" and run.sharding != "fsdp2":
            yield "accelerate's context parallelism needs sharding fsdp2."
        config = model.inventory.config
        if tensor > 1 and (config.get("num_key_value_heads") or tensor) % tensor:
            yield f"{config['num_key_value_heads']} KV heads don't divide among {tensor} GPUs."

    def notes(self, run: Scenario) -> Iterator[Note]:
        if run.tensor_parallel > 1:
            wording = "transformers splits the blocks' products only: every GPU keeps whole residuals and logits."
            yield remark("whole_logits", wording)


class OwnModel(Transformers):
    """A framework that builds its own decoder from a model's dimensions."""

    fields = ("sequence_parallel", "virtual_stages", "recompute", "fp8")
    idle: ClassVar[tuple[str, ...]] = (
        *("padding", "expand_kv", "use_cache", "keep_outputs", "eval_batch", "eval_rows_kept", "master_weights"),
    )
    has_own_model = True

    def _decoder(self, model: Model) -> "Decoder":
        from calc.models.decoder import decoder_of  # here and below, so that other runs start without it

        return decoder_of(model)

    def traced(self, model: Model) -> Model:
        from calc.models.decoder import as_traced

        return as_traced(model)

    def refusals(self, run: Scenario, model: Model) -> Iterator[str]:
        modelled = {"method": "full", "objective": "sft", "task": "causal_lm", "images": 0, "shared_groups": None}
        modelled |= {"offload": "none", "offload_checkpoints": False}
        if others := [name for name, value in modelled.items() if getattr(run, name) != value]:
            yield f"For {run.framework} we model full training on text, on the GPUs. Leave {', '.join(others)} unset."
        if run.sharding not in self.shardings:
            yield f"{run.framework}'s sharding is {' or '.join(self.shardings)}, not {run.sharding}."
        sizes, stages = self._decoder(model), run.pipeline_parallel * run.virtual_stages
        if run.pipeline_parallel > 1 and stages > sizes.layers:
            yield f"{sizes.layers} layers can't make {stages} stages."
        if run.pipeline_parallel > 1 and run.virtual_stages > 1 and run.grad_accum % run.pipeline_parallel:
            yield "An interleaved pipeline needs grad_accum to be a multiple of pipeline_parallel."
        if sizes.experts and run.tensor_parallel > 1 and not run.sequence_parallel:
            yield "With experts, tensor parallelism needs sequence_parallel."


class MegatronCore(OwnModel):
    """With Transformer Engine: megatron/training/arguments.py and core/transformer/transformer_config.py."""

    shardings = ("none", "ddp", "zero1")
    idle = (*OwnModel.idle, "loss")

    def defaults(self, given: Scenario, gpus: int, gpu: Gpu) -> dict[str, Any]:
        holders = gpus // (given.tensor_parallel * given.pipeline_parallel)
        return {
            "sharding": "ddp" if holders > 1 else "none",
            "weight_dtype": gpu.half_dtype,
            "autocast": "none",
            "master_weights": True,
            "attention": "flash" if gpu.traits.ampere_features else "eager",
            "sequence_parallel": True,
            "context_parallel_kind": "ring",
        }

    def sharding(self, run: Scenario) -> type[Sharding]:
        return Megatron

    def refusals(self, run: Scenario, model: Model) -> Iterator[str]:
        yield from super().refusals(run, model)
        groups, tensor = self._decoder(model).kv_heads, run.tensor_parallel
        if groups % tensor and tensor % groups:
            yield f"{groups} KV heads are neither a multiple nor a divisor of tensor_parallel {tensor}."
        if run.gpus // (tensor * run.pipeline_parallel) % run.expert_parallel:
            yield "expert_parallel must divide the GPUs that are left after tensor and pipeline parallelism."

    def notes(self, run: Scenario) -> Iterator[Note]:
        yield remark(
            "megatron",
            "This is Megatron-Core's own model of these dimensions. With fused_kernels it has Transformer Engine's "
            "cross-entropy too. Evaluation takes less than a step.",
        )


class Torchtitan(OwnModel):
    """distributed/parallel_dims.py and models/common/decoder.py."""

    shardings = ("fsdp2",)

    def defaults(self, given: Scenario, gpus: int, gpu: Gpu) -> dict[str, Any]:
        return {"sharding": "fsdp2", "reduce_dtype": "fp32", "sequence_parallel": True, "sync_each_batch": True}

    def sharding(self, run: Scenario) -> type[Sharding]:
        return StagedFsdp2 if run.pipeline_parallel > 1 else SHARDINGS["fsdp2"]

    def refusals(self, run: Scenario, model: Model) -> Iterator[str]:
        yield from super().refusals(run, model)
        sizes = self._decoder(model)
        if sizes.kv_heads % run.tensor_parallel:
            yield f"{sizes.kv_heads} KV heads don't divide among {run.tensor_parallel} GPUs."
        if run.gpus // run.pipeline_parallel % run.expert_parallel:
            yield "expert_parallel must divide the GPUs of one pipeline stage."
        if run.pipeline_parallel > 1 and sizes.tied:
            yield "torchtitan can't tie the embedding and the head across a pipeline."
        if run.pipeline_parallel > run.grad_accum:
            yield "torch's pipeline needs at least as many microbatches as ranks. Raise grad_accum."
        if run.context_parallel > 1 and run.context_parallel_kind == "all_to_all":
            yield "torchtitan's context parallelism is all_gather or ring."

    def notes(self, run: Scenario) -> Iterator[Note]:
        wording = "This is torchtitan's own model of these dimensions. fused_kernels stands for compiled blocks."
        yield remark("torchtitan", wording + " Today's configs chunk the loss." * (run.loss == "standard"))


FRAMEWORKS = {"transformers": Transformers(), "megatron": MegatronCore(), "torchtitan": Torchtitan()}


def sharding_of(run: Scenario) -> type[Sharding]:
    return FRAMEWORKS[run.framework].sharding(run)


def mesh_refusals(run: Scenario, model: Model, gpu: Gpu) -> Iterator[str]:
    """Those of every framework, and then the run's own."""
    config, tensor, context = model.inventory.config, run.tensor_parallel, run.context_parallel
    if run.gpus % split_gpus(run):
        yield f"{run.gpus:,} GPUs don't divide into groups of {split_gpus(run):,}: tensor x pipeline x context."
    heads, is_ulysses = config.get("num_attention_heads"), context > 1 and run.context_parallel_kind == "all_to_all"
    if tensor * context > 1 and type(heads) is int and heads % (ways := tensor * (context if is_ulysses else 1)):
        yield f"{heads} attention heads don't divide among {ways} GPUs."
    if context > 1 and (run.attention == "eager" or type(heads) is not int):
        yield "Context parallelism needs a fused attention kernel. Set attention to sdpa or flash."
    if context > 1 and run.seq_len % (pieces := context * (1 if is_ulysses else 2)):
        yield f"With context_parallel {context}, seq_len must be a multiple of {pieces}."
    if run.expert_parallel > 1:
        stacks = [tensor.shape[0] for tensor, _ in model.inventory.counted if tensor.role == "experts"]
        if not stacks or stacks[0] % run.expert_parallel:
            yield f"{model.name}'s {stacks[0] if stacks else 0} experts don't divide among {run.expert_parallel} GPUs."
    if run.fp8 and not gpu.fp8_tflops:
        yield f"The {gpu.name} has no fp8 rate on record. Turn fp8 off."
    yield from FRAMEWORKS[run.framework].refusals(run, model)
