"""What a training scenario means, worked out once."""

from typing import Any, NamedTuple

from calc.errors import InputError
from calc.hardware.gpus import Gpu, find_gpu
from calc.job.frameworks import FRAMEWORKS, Transformers, sharding_of
from calc.job.liger import liger_patches
from calc.job.mesh import Mesh
from calc.job.objectives import OBJECTIVES, Objective
from calc.job.settings import QUANTIZED_BITS, applies, has_vocabulary_head, resolve
from calc.job.tasks import TASKS, Task, language_task
from calc.models.images import classified_size, image_tokens
from calc.models.source import Model, load_model
from calc.profiles.format import Extent
from calc.profiles.graph import Graph
from calc.scenario import Scenario


class Job(NamedTuple):
    given: Scenario
    run: Scenario  # every field, worked out
    model: Model
    gpu: Gpu
    mesh: Mesh
    objective: Objective
    graph: Graph
    teacher: Model | None = None

    @property
    def task(self) -> Task:
        return TASKS.get(self.run.task, TASKS["causal_lm"])

    @property
    def generates(self) -> bool:
        return self.objective.generates(self.run)

    @property
    def length_ways(self) -> int:
        """How many GPUs share the length that a profile counts in."""
        return self.graph.context * (self.graph.tensor if self.graph.sequence_parallel else 1)

    @property
    def framework(self) -> Transformers:
        return FRAMEWORKS[self.run.framework]

    @property
    def virtual_stages(self) -> int:
        return self.run.virtual_stages if self.mesh.pipeline > 1 else 1

    def extent(self, sequences: int, length: int | None = None) -> Extent:
        run = self.run
        own_length = (length or run.seq_len) / self.length_ways
        extent = Extent(sequences, own_length, run.completion_len if self.generates else None)
        if not self.graph.images:
            return extent
        tower = self.model.inventory.tower
        rows = 1 if tower and tower.tokens else image_tokens(self.model, run.image_size)
        return extent._replace(tower_rows=sequences * run.images * rows, rows_per_image=rows)

    @property
    def sequences(self) -> int:
        """In one pass on one GPU."""
        return self.run.micro_batch * self.objective.sequences

    @property
    def tokens_per_step(self) -> int:
        microbatches = self.run.grad_accum * self.mesh.data_parallel
        return self.task.sides * self.sequences * self.run.seq_len * microbatches

    @property
    def whole_logits(self) -> int:
        """How many transformers' own loss holds at once on one GPU. Other losses take a few at a time."""
        run = self.run
        if self.graph.loss != "standard" or not has_vocabulary_head(run) or self.framework.has_own_model:
            return 0
        length = run.completion_len if self.generates else run.seq_len // run.context_parallel
        return self.sequences * length * self.model.inventory.vocabulary

    def forward_graph(self, **changes: Any) -> Graph:
        """For a pass with no gradients."""
        of_backward = ("checkpointing", "keep_outputs", "reference_pass", "lora_dropout", "saves_linear_inputs")
        plain: dict[str, Any] = dict.fromkeys((*of_backward, "distills"), False) | {"dropout": True}
        return self.graph._replace(**plain | changes)

    @property
    def evaluation_graph(self) -> Graph:
        gives_logits = self.graph.loss == "standard"  # then both are one trace
        return self.forward_graph(evaluation="logits" if gives_logits or self.run.eval_rows_kept else "loss")

    @property
    def teacher_graph(self) -> Graph:
        """GKDTrainer leaves the teacher's cache on."""
        own, is_whole = self.graph, self.graph.loss == "standard"
        shared = {name: getattr(own, name) for name in ("weight_dtype", "autocast", "kernels", "padding", "loss")}
        return Graph(**shared, evaluation="logits" if is_whole else "loss", use_cache=is_whole, distills=True)


def job_of(scenario: Scenario, model: Model | None = None) -> Job:
    model, gpu = model or load_model(scenario.model), find_gpu(scenario.gpu)
    run = resolve(scenario, model, gpu)
    objective, inventory = OBJECTIVES[run.objective], model.inventory
    graph = graph_of(run, gpu, has_experts=inventory.has_experts, has_liger=liger_patches(model))
    graph = graph._replace(**_for_the_model(run, model))
    teacher = _teacher(run) if objective.has_teacher else None
    return Job(scenario, run, model, gpu, sharding_of(run).mesh_of(run), objective, graph, teacher)


def _teacher(run: Scenario) -> Model:
    try:
        teacher = load_model(run.teacher or run.model)
    except InputError as error:
        raise type(error)(f"teacher: {error}") from None
    if language_task(teacher.inventory) != "causal_lm" or not teacher.inventory.vocabulary:
        raise InputError(f"teacher: {teacher.name} is not a causal language model.")
    return teacher


def _for_the_model(run: Scenario, model: Model) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if run.task != language_task(model.inventory):
        changes["task"] = run.task
    if run.task == "image_classification":
        changes["image_size"] = classified_size(model, run.image_size)
    if run.images and model.inventory.tower:
        changes |= {"images": True, "train_tower": run.train_tower}
    return changes


def graph_of(run: Scenario, gpu: Gpu, *, has_experts: bool = True, has_liger: bool = True) -> Graph:
    """A field with no effect keeps its default, so that it asks for no trace of its own."""
    bits = QUANTIZED_BITS[run.quantization]
    precision = {name: getattr(run, name) for name in ("weight_dtype", "autocast", "adapter_dtype", "kbit_upcast")}
    precision |= sharding_of(run).precision(run)
    in_half = precision["weight_dtype"] != "fp32" or precision["autocast"] != "none"
    attention = "sdpa" if run.attention == "flash" and not in_half else run.attention
    if FRAMEWORKS[run.framework].has_own_model:
        return _own_graph(run, precision)
    objective = OBJECTIVES[run.objective]
    loss = "standard" if (run.loss == "fused" and not has_liger) or not has_vocabulary_head(run) else run.loss
    # An adapter without dropout saves its layer's input anyway.
    saves_inputs = run.method != "full" and (run.lora_targets != "all-linear" or run.lora_dropout > 0)
    adapters: dict[str, Any] = {
        "lora_rank": run.lora_rank,
        "lora_targets": run.lora_targets,
        "lora_dropout": run.lora_dropout > 0,
        "modules_to_save": run.lora_modules_to_save,
        "adapter_dtype": precision["adapter_dtype"],
    }
    return Graph(
        weight_dtype=precision["weight_dtype"],
        autocast=precision["autocast"],
        checkpointing=run.checkpointing,
        attention=attention,
        kernels="flash" if in_half and gpu.traits.ampere_features else "efficient",
        loss=loss,
        keep_outputs=run.keep_outputs and loss == "standard" and not objective.has_teacher,
        reference_pass=objective.reference_in_step(run),
        distills=objective.has_teacher,
        dropout=objective.dropout,
        saves_linear_inputs=saves_inputs and sharding_of(run).replaces_linear,
        quantized_bits=bits,
        kbit_upcast=precision["kbit_upcast"] and bool(bits),
        quantize_experts=run.quantize_experts and bool(bits) and has_experts,
        padding=run.padding and run.context_parallel == 1,  # the mask is dropped
        expand_kv=run.expand_kv and attention == "sdpa" and not run.padding,
        use_cache=run.use_cache,
        fused_kernels=run.fused_kernels and has_liger,
        **(adapters if run.method != "full" else {}),
        **_split(run),
    )


def _split(run: Scenario) -> dict[str, Any]:
    degrees = {"tensor": run.tensor_parallel, "context": run.context_parallel, "expert": run.expert_parallel}
    kind = {"context_kind": run.context_parallel_kind} if run.context_parallel > 1 else {}
    return degrees | kind | ({"expert_load": run.expert_imbalance} if run.expert_parallel > 1 else {})


def _own_graph(run: Scenario, precision: dict[str, Any]) -> Graph:
    return Graph(
        framework=run.framework,
        weight_dtype=precision["weight_dtype"],
        checkpointing=run.checkpointing,
        selective=run.checkpointing and run.recompute == "selective",
        attention="eager" if run.attention == "eager" else "sdpa",
        loss="chunked" if run.loss != "standard" and applies(run, "loss") else "standard",
        fused_kernels=run.fused_kernels,
        fp8=run.fp8,
        sequence_parallel=run.sequence_parallel and run.tensor_parallel > 1,
        **_split(run),
    )
