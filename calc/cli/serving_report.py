"""What `vramplan estimate` prints for inference."""

from calc.cli.output import print_line, print_notes, print_table, print_verdict
from calc.inference import wording
from calc.inference.device_map import loading_snippet
from calc.inference.engines import ENGINES
from calc.inference.result import InferenceResult
from calc.units import format_bytes, format_count, format_seconds


def print_report(result: InferenceResult) -> None:
    scenario, deployment = result.scenario, result._deployment
    print_verdict(result.verdict, result.headline)
    engine = ENGINES[scenario.engine].title + f" {scenario.engine_version}" * (scenario.engine == "vllm")
    weights = scenario.weight_dtype if scenario.quantization == "none" else scenario.quantization
    print_line(
        f"{deployment.model.name} ({format_count(result.parameters)}, {weights}) with {engine} "
        f"on {scenario.gpus} x {deployment.gpu.name}" + f", as {result.replicas} replicas" * (result.replicas > 1)
    )
    print_table(_memory_rows(result), title="Memory of the fullest GPU")
    cache = wording.cache_rows(wording.all_layers(result), deployment.storage, scenario.context)
    print_table(cache, wording.CACHE_HEADER, f"Cache at {scenario.context:,} tokens")
    if result._placed:
        title = "Placement" if result.gpu_layers is None else f"Placement (-ngl {result.gpu_layers})"
        print_table(wording.placement_rows(result), wording.PLACEMENT_HEADER, title)
    if wording.runs(result):
        print_table(wording.speed_rows(result), wording.SPEED_HEADER, "Speed and cost of one replica")
    if result.device_map:
        print_line("\nTo load it\n")
        print_line(loading_snippet(deployment, result.device_map))
    print_notes(result.notes)


def _memory_rows(result: InferenceResult) -> list[tuple[str, str]]:
    device = result.device_bytes
    rows = [(title, format_bytes(result.breakdown[key])) for key, title in wording.COMPONENTS.items()]
    rows += [
        ("Room for caches", format_bytes(result.kv_pool_bytes)),
        ("Sequences that fit", wording.format_concurrency(result.max_concurrency)),
        ("The whole card shows", f"{format_bytes(device.low)} to {format_bytes(device.high)}"),
        ("The card has", format_bytes(result._deployment.gpu.memory_bytes)),
    ]
    if result.host_bytes:
        rows.append(("Host RAM", format_bytes(result.host_bytes)))
    if result.transfer_seconds:
        rows.append(("Transfer for each token", format_seconds(result.transfer_seconds)))
    return rows
