"""A serving result in a notebook."""

from calc.report import html as notebook
from calc.results.records import further_warnings
from calc.serving import wording
from calc.serving.result import InferenceResult
from calc.serving.traffic_wording import traffic_rows


def as_html(result: InferenceResult) -> str:
    speeds = traffic_rows(result.scenario, result.traffic) if result.traffic else wording.speed_rows(result)
    return notebook.card(
        result.headline,
        notebook.remarks([wording.summary(result), *further_warnings(result)]),
        notebook.memory_bar(result.breakdown, wording.COMPONENTS, result.card.memory_bytes, result.card.name),
        notebook.table(wording.MEMORY_HEADER, wording.memory_rows(result)),
        notebook.table(wording.SPEED_HEADER, speeds) if result.traffic or wording.runs(result) else "",
    )
