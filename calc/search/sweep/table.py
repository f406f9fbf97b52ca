"""A sweep as columns and one sentence, for the command, the page, pandas and notebooks alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from calc.hardware.gpus import find_gpu
from calc.report import html as notebook
from calc.report.palette import VERDICT_COLOURS
from calc.results.records import verdict_word
from calc.results.words import format_rate
from calc.scenario import field_specs
from calc.scenario.fields import as_text
from calc.search.sweep.fewest import fits_as_modelled
from calc.search.sweep.methods import method_title
from calc.search.sweep.result import Row, Sweep, Variant
from calc.training.result import PRICED_TOKENS
from calc.units import format_bytes, format_count, format_seconds, format_usd


@dataclass(frozen=True)
class Column:
    key: str  # ends in its unit, where it has one
    title: str
    values: list[Any]  # None where there is none
    text: Callable[[Any], str] = str

    @property
    def texts(self) -> list[str]:
        return ["-" if value is None else self.text(value) for value in self.values]

    @property
    def is_numeric(self) -> bool:
        return all(type(value) in (int, float) for value in self.values if value is not None)


def runnable(row: Row) -> Variant | None:
    """What a row's time and cost are for, and what applying it gives: the job as it is, or else on more GPUs."""
    return row if row.result and fits_as_modelled(row.result) else row.fewest


def columns(sweep: Sweep) -> list[Column]:
    rows, is_training = sweep.rows, sweep._given.kind == "training"
    runs = list(map(runnable, rows))

    def of_rows(figure: Callable[[Any], Any]) -> list[Any]:
        return [figure(row.result) if row.result else None for row in rows]

    found = [
        Column(name, field_specs()[name].label, [_value(row, name) for row in rows], _text) for name in sweep.fields
    ]
    if "model" in sweep.fields:
        found.append(Column("parameters", "Parameters", of_rows(lambda result: result.parameters), format_count))
    if sweep._finds_models and not {"method", "quantization"} & set(sweep.fields):
        found.append(Column("method", "Method" if is_training else "Weights", of_rows(_method_text)))
    length = "seq_len" if is_training else "context"
    lengths = of_rows(lambda result: getattr(result.scenario, length))
    if length not in sweep.fields and len(set(lengths) - {None}) > 1:  # each model's own default
        found.append(Column(length, "Length", lengths, "{:,}".format))
    if not sweep._finds_models or not all(row.result.certain for row in rows):
        found.append(Column("verdict", "Verdict", [_verdict(row) for row in rows]))
    found.append(Column("memory_bytes", "Tensors" if is_training else "Needs", of_rows(memory_bytes), format_bytes))
    if "gpu" in sweep.fields:
        cards = [find_gpu(row.changes["gpu"]).memory_bytes for row in rows]
        found.append(Column("card_bytes", "Card", cards, format_bytes))
    if sweep._finds_fewest:
        counts = [row.fewest and row.fewest.result.scenario.gpus for row in rows]
        found.append(Column("fewest_gpus", "Fewest GPUs", counts, "{:,}".format))
        if (timed := [run and run.result.scenario.gpus for run in runs]) != counts:
            found.append(Column("timed_gpus", "Timed on", timed, "{:,}".format))
    for key, title, figure, text in _figures(sweep):
        found.append(Column(key, title, [figure(run.result) if run else None for run in runs], text))
    if any(row.error for row in rows):
        found.append(Column("error", "Why not", [row.error for row in rows]))
    return found


def _value(row: Row, name: str) -> Any:
    value = row.changes[name]
    return value if isinstance(value, str | int | float) else as_text(value)


def _text(value: Any) -> str:
    return f"{value:,}" if type(value) is int else as_text(value)


def _verdict(row: Row) -> str:
    if row.result is None:
        return "refused"
    traffic = getattr(row.result, "traffic", None)
    is_slow = row.result.verdict == "fits" and traffic and not traffic.meets_targets
    return "too slow" if is_slow else verdict_word(row.result)


def _method_text(result: Any) -> str:
    run = result.scenario
    more = [run.sharding] * (run.sharding == "fsdp2") + ["experts too"] * run.quantize_experts
    return ", ".join([method_title(run), *more])


def memory_bytes(result: Any) -> int:
    """On the fullest GPU. For training it leaves out the allocator's cache, which the verdict does not."""
    return result.memory.fit.tensor_bytes if result.scenario.kind == "training" else result.needed_bytes


def _user_rate(result: Any) -> float | None:
    if not result.starts:
        return None
    if result.traffic:
        seconds = result.traffic.token_seconds.expected
        return 1 / seconds if seconds and result.scenario.output_tokens else None
    return result.batch_tokens_per_second.expected / result.job.sequences or None


def _token_usd(result: Any) -> float | None:
    cost = (result.traffic or result).usd_per_million_tokens
    return cost.expected if cost and result.starts else None


def _figures(sweep: Sweep) -> Iterator[tuple[str, str, Callable[[Any], Any], Callable[[Any], str]]]:
    """The last two are the time and the cost."""
    if sweep._given.kind == "training":
        yield "step_seconds", "Step", lambda result: result.step_seconds, format_seconds
        yield "run_seconds", "Time", lambda result: result._priced_seconds, format_seconds
        yield "run_usd", "Cost", lambda result: result._priced_usd, format_usd
    else:
        if sweep._given.input_tokens:
            yield "month_usd", "A month", lambda result: result.traffic and result.traffic.usd_per_month, format_usd
        yield "user_tokens_per_second", "Tokens/s a user", _user_rate, format_rate
        yield "million_tokens_usd", "Per million tokens", _token_usd, format_usd


def best_first(sweep: Sweep) -> list[Row]:
    """Those that fit as they are, then on more GPUs; each by cost, and without a price by speed."""
    *_, (_, _, speed, _), (_, _, cost, _) = _figures(sweep)
    sign = 1 if sweep._given.kind == "training" else -1

    def place(row: Row) -> tuple[int, float, float]:
        run = runnable(row)
        if run is None:
            return 2 + (row.result is None), inf, inf
        usd, pace = cost(run.result), speed(run.result)
        return int(run is not row), inf if usd is None else usd, sign * pace if pace else inf

    return sorted(sweep.rows, key=place)


def basis(sweep: Sweep) -> str:
    """What the time and cost are for."""
    given = sweep._given
    where = "Where it doesn't fit, they are on the fewest GPUs." if sweep._finds_fewest else ""
    where = where or ("" if sweep._finds_models else "A run that doesn't fit has none.")
    if given.kind == "inference":
        return f"Speed and cost are under this load. {where}".strip()
    work = "the run" if "tokens" in sweep.fields else f"{format_count(given.tokens or PRICED_TOKENS)} tokens"
    return f"Time and cost are for {work}. {where}".strip()


def row_title(sweep: Sweep, row: Row, gpus: int = 1) -> str:
    parts = []
    for name in sweep.fields:
        if name == "gpu":
            parts.append(f"{gpus:,} x " * (gpus > 1) + find_gpu(row.changes[name]).name)
        else:
            parts.append(f"{name} " * (name != "model") + _text(_value(row, name))[:60])
    return ", ".join(parts)


def headline(sweep: Sweep) -> str:
    sentence = _largest_models(sweep) if sweep._finds_models else _best_rows(sweep)
    is_certain = all(row.result.certain for row in sweep.rows if row.result)
    return sentence if is_certain else f"Can't tell, since we leave something out. Without it: {sentence}"


def _largest_models(sweep: Sweep) -> str:
    if not sweep.rows:
        return "No preset fits."
    largest: dict[str, Row] = {}
    for row in sweep.rows:
        largest.setdefault(method_title(row.result.scenario), row)
    verb = "train" if sweep._given.kind == "training" else "serve"
    named = [f"{row_title(sweep, row)} ({method})" for method, row in list(largest.items())[:4]]
    others = f" By other methods: {'; '.join(named[1:])}." if named[1:] else ""
    return f"The largest preset that it can {verb} is {named[0]}.{others}"


def _best_rows(sweep: Sweep) -> str:
    runs = [(row, run) for row in sweep.rows if (run := runnable(row))]
    fitting = sum(row is run for row, run in runs)
    sentences = [f"{fitting or 'None'} of {len(sweep.rows)} fit{'s' * (fitting <= 1)}."]
    if others := len(runs) - fitting:
        sentences.append(f"On more GPUs, {'another ' * bool(fitting)}{others} would.")
    (*_, (_, _, speed, speed_text), (_, _, cost, cost_text)) = _figures(sweep)
    is_training = sweep._given.kind == "training"
    # More GPUs are always faster, so only runs on as many as were asked for compete in speed.
    rankings = (
        ("Cheapest", runs, cost, 1, lambda usd: cost_text(usd) + " a million tokens" * (not is_training)),
        (
            "Fastest",
            [pair for pair in runs if pair[0] is pair[1]],
            speed,
            1 if is_training else -1,
            lambda value: speed_text(value) + " tokens a second" * (not is_training),
        ),
    )
    for word, rivals, figure, sign, text in rankings:
        known = [(value, row, run) for row, run in rivals if (value := figure(run.result)) not in (None, inf)]
        if len({value for value, *_ in known}) > 1:
            value, row, run = min(known, key=lambda entry: sign * entry[0])
            sentences.append(f"{word}: {row_title(sweep, row, run.result.scenario.gpus)} ({text(value)}).")
    return " ".join(sentences)


def as_html(sweep: Sweep) -> str:
    found = columns(sweep)
    bars = {row_title(sweep, row): row.result for row in sweep.rows if row.result}
    sizes = {title: (memory_bytes(result), VERDICT_COLOURS[result.verdict]) for title, result in bars.items()}
    return notebook.card(
        headline(sweep),
        notebook.table([column.title for column in found], zip(*(column.texts for column in found), strict=True)),
        notebook.bars(sizes, format_bytes, "Memory on the fullest GPU"),
        notebook.remarks([basis(sweep), *sweep.notes]),
    )
