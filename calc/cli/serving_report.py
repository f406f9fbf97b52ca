"""What `vramplan estimate` prints for inference."""

from collections.abc import Callable

from calc.cli.output import print_line, print_notes, print_table, print_verdict
from calc.results.records import further_warnings
from calc.serving import wording
from calc.serving.device_map import loading_snippet
from calc.serving.result import InferenceResult
from calc.serving.traffic_wording import traffic_rows, traffic_title


def print_report(result: InferenceResult, name_a_fix: Callable[[], None]) -> None:
    scenario, deployment = result.scenario, result.job
    print_verdict(wording.tone(result), result.headline)
    print_line(wording.summary(result))
    name_a_fix()
    print_notes(further_warnings(result), "Warnings")
    if result.traffic:
        rows = traffic_rows(scenario, result.traffic)
        print_table(rows, wording.SPEED_HEADER, f"Traffic: {traffic_title(result)}")
    print_table(
        wording.memory_rows(result),
        wording.MEMORY_HEADER,
        "The fullest GPU" + ", with every layer on it" * wording.is_split_with_ram(result),
    )
    cache = wording.cache_rows(wording.all_layers(result), deployment.storage, deployment.length)
    print_table(cache, wording.CACHE_HEADER, wording.cache_title(result))
    if result.placed:
        title = "Placement" if result.gpu_layers is None else f"Placement (-ngl {result.gpu_layers})"
        print_table(wording.placement_rows(result), wording.PLACEMENT_HEADER, title)
    if wording.runs(result) and not result.traffic:
        print_table(wording.speed_rows(result), wording.SPEED_HEADER, "Speed and cost of one replica")
    if result.device_map:
        print_line("\nTo load it\n")
        print_line(loading_snippet(deployment, result.device_map))
    print_notes(result.notes[len(result.warnings) :])
