"""The splits and the formats that a service with traffic may be deployed in.

Neither depends on how the service is deployed now, so that a search from its answer finds nothing cheaper.
"""

from collections.abc import Iterator
from typing import Any

from calc.configs.edits import as_the_tool_runs
from calc.hardware.gpus import Gpu
from calc.scenario import GPUS_PER_NODE
from calc.search.changes import Changes
from calc.search.concessions import Effort
from calc.search.space.axes import CHEAP, Proposal, Rules
from calc.search.space.hardware import doublings
from calc.search.space.serving import format_grade, smaller_formats, splits_of
from calc.search.start import Start
from calc.serving.engines import ENGINES
from calc.serving.steps import has_arithmetic

SPLIT_FIELDS = ("tensor_parallel", "pipeline_parallel", "expert_parallel")
_MOST_NODES = 4  # for one replica
_EXPERT_SHAPES = ((8, 1, 8), (1, 1, 4), (1, 1, 8), (1, 1, 16))


def replica_shapes(current: Any) -> list[Changes]:
    """The scenario's own first, and then from the smallest. A pipeline is for what tensor parallelism can't hold."""
    now = current.scenario
    if current.job.engine.names_cards:
        return [{}]
    splits = (best for best, *_ in splits_of(current, doublings(_MOST_NODES * GPUS_PER_NODE)))
    shapes = [(split.tensor_parallel, split.pipeline_parallel, 1) for split in splits]
    if "expert_parallel" in ENGINES[now.engine].fields and current.job.model.inventory.has_experts:
        shapes += _EXPERT_SHAPES
    others = (
        {name: size for name, size in zip(SPLIT_FIELDS, shape, strict=True) if size != getattr(now, name)}
        for shape in shapes
    )
    return [{}, *filter(None, others)]


def formats_on(card: Gpu, start: Start, rules: Rules) -> Iterator[Proposal]:
    """As it is, and then from the mildest. A card gets an fp8 cache and nvfp4 only if it has their arithmetic."""
    now, engine = start.now, ENGINES[start.now.engine]
    has_fp8, has_nvfp4 = has_arithmetic(card, "fp8"), has_arithmetic(card, "nvfp4")
    is_other_card = card.id != start.result.job.gpu.id
    base: Changes = {}
    if is_other_card and now.kv_dtype == "fp8" and not has_fp8 and "kv_dtype" not in rules.locked:
        base["kv_dtype"] = "auto"
    if is_other_card and now.quantization == "nvfp4" and not has_nvfp4 and "quantization" not in rules.locked:
        base["quantization"] = "awq"
    yield Proposal(base, Effort())

    cache: Changes = {}
    if engine.pooled and has_fp8 and now.output_tokens and now.kv_dtype != "fp8" and "kv_dtype" not in rules.locked:
        cache = {"kv_dtype": "fp8"}
    names = [] if "quantization" in rules.locked else list(smaller_formats(now))
    if "awq" in names and has_nvfp4:
        names.insert(names.index("awq"), "nvfp4")
    cache_grades = [CHEAP] if cache else []
    proposals = [Proposal(cache, Effort.of(cache_grades))] if cache else []
    for name in names:
        proposals.append(Proposal({"quantization": name} | cache, Effort.of([format_grade(name), *cache_grades])))
    adapt = as_the_tool_runs(rules.reading, start.base) if rules.reading else None
    for fields, effort in proposals:
        if adapted := adapt(fields) if adapt else fields:
            yield Proposal(base | adapted, effort)
