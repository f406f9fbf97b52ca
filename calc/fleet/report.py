"""One HTML file that needs no network: the schedule, its charts, its prices and what it assumes."""

import json
from html import escape
from importlib.metadata import PackageNotFoundError, version

from calc.fleet import buy_or_rent, charts, tables
from calc.fleet.dates import date_text
from calc.fleet.defaults import settled
from calc.fleet.files import to_yaml
from calc.fleet.remarks import proof
from calc.fleet.schedule import Schedule
from calc.fleet.what_if import baseline_headline, what_moved

_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1e21; max-width: 1200px; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2rem; }
.lead { font-size: 1.25rem; font-weight: 600; }
.warning { border-left: 4px solid #e69f00; padding-left: 0.6rem; }
.table, pre { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 0.9rem; }
th, td { text-align: left; vertical-align: top; padding: 0.3rem 0.6rem; border-bottom: 1px solid #ddd; }
"""
_DRAW = """
for (const data of document.querySelectorAll("script.chart")) {
  const chart = JSON.parse(data.textContent);
  Plotly.newPlot(data.previousElementSibling, chart.data, chart.layout, {responsive: true, displayModeBar: false});
}
"""


def html_report(schedule: Schedule, baseline: Schedule | None = None) -> str:
    from plotly.offline import get_plotlyjs

    plan = schedule._plan
    title = f"GPU plan from {date_text(plan.start)}"
    body = [f"<h1>{title}</h1>", _paragraph(schedule.headline, "lead"), _paragraph(proof(schedule))]
    body += (_paragraph(warning, "warning") for warning in schedule._warnings)
    if schedule.unplaced:
        body += [
            "<h2>Left out</h2>",
            _table(tables.unplaced_rows(schedule)),
            _paragraph(tables.all_additions(schedule)),
        ]
    if baseline:
        body += ["<h2>Against the baseline</h2>", _paragraph(baseline_headline(baseline, schedule))]
        body.append(_table(what_moved(baseline, schedule)))
    body += ["<h2>Schedule</h2>", _paragraph(charts.GANTT_KEY), _chart(charts.gantt(schedule))]
    body += [_table(tables.placement_rows(schedule)), "<h2>GPUs in use</h2>", _chart(charts.usage(schedule))]
    body += ["<h2>Teams</h2>", _chart(charts.team_costs(schedule)), _chart(charts.team_hours(schedule))]
    body += [_table(tables.team_rows(schedule)), "<h2>What fits where</h2>", _paragraph(charts.HEAT_MAP_KEY)]
    body += [_chart(charts.heat_map(schedule)), "<h2>Fleet and prices</h2>", _table(tables.pool_rows(schedule))]
    body += _buy_or_rent(schedule)
    body += ["<h2>Assumptions</h2>", *map(_paragraph, schedule.notes[len(schedule._warnings) :])]
    body += [_table(tables.estimate_notes(schedule)), "<h2>The plan</h2>", _paragraph(f"Made by {_product()}.")]
    body.append(f"<details><summary>As YAML</summary><pre>{escape(to_yaml(settled(plan)))}</pre></details>")
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><title>{title}</title><style>{_STYLE}</style>'
    )
    scripts = f"<script>{get_plotlyjs()}</script><script>{_DRAW}</script>"
    return "\n".join(
        ["<!doctype html>", f'<html lang="en"><head>{head}</head><body>', *body, scripts, "</body></html>"]
    )


def _buy_or_rent(schedule: Schedule) -> list[str]:
    if (mix := schedule.mix) is None:
        return []
    body = ["<h2>Buy or rent</h2>", _paragraph(mix.headline), _paragraph(" ".join(buy_or_rent.caveats(schedule, mix)))]
    body += [_chart(buy_or_rent.bills(schedule, mix)), _table(buy_or_rent.mix_rows(schedule, mix))]
    for pool, use in buy_or_rent.bought(schedule):
        body.append(_paragraph(buy_or_rent.break_even(schedule._plan, pool, use)))
        body.append(_chart(buy_or_rent.crossing(schedule, pool, use)))
    return body


def _product() -> str:
    try:
        return f"vramplan {version('vramplan')}"
    except PackageNotFoundError:
        return "vramplan"


def _paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>' if text else ""


def _table(rows: list[tables.Row]) -> str:
    return f'<div class="table">{tables.as_html(rows)}</div>'


def _chart(chart: charts.Chart) -> str:
    data = json.dumps(chart).replace("<", "\\u003c")
    return f'<div></div><script class="chart" type="application/json">{data}</script>'
