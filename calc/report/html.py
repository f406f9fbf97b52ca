"""Lays a report out in HTML with no script, so that it also shows in a saved notebook. Users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape

from calc.report.model import Bars, Block, Code, Figures, MemoryBar, Report, Sentences, Table
from calc.report.palette import ORANGE, RED

# Jupyter would read what lies between two prices as mathematics.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"
_BARS_SHARE = 0.8  # of a line, which leaves room for the longest bar's text
_LEAST_VISIBLE_SHARE = 0.004


def report_html(report: Report) -> str:
    subject = _paragraph(report.subject)
    blocks, details = ("".join(map(block_html, part)) for part in (report.answer, report.details))
    if details:
        blocks += f"<details><summary>Details</summary>{details}</details>"
    return f'<div class="{_NO_MATHS}"><p><b>{escape(report.headline)}</b></p>{subject}{blocks}</div>'


def block_html(block: Block, heading: str = "b") -> str:
    """`heading` is the tag for the block's title."""
    if not block:
        return ""
    title = f"<{heading}>{escape(block.title)}</{heading}>" if block.title else ""
    return f'<div style="margin:.8em 0">{title}{_body(block)}</div>'


def _body(block: Block) -> str:
    match block:
        case Figures():
            return _table((), [(row.label, row.value, row.remark) for row in block.rows])
        case Table():
            explained = block.with_explanations()
            return _table(explained.header, explained.rows) + _paragraph(block.caption)
        case Sentences():
            return _sentences(block)
        case Code():
            return f"<pre>{escape(block.text)}</pre>"
        case Bars():
            return _bars(block)
        case MemoryBar():
            return _memory_bar(block)


def _paragraph(text: str) -> str:
    return f'<p style="margin:.3em 0">{escape(text)}</p>' if text else ""


def _sentences(block: Sentences) -> str:
    if block.style == "paragraphs":
        return "".join(map(_paragraph, block.items))
    if block.style == "warnings":
        style = f"margin:.3em 0;border-left:4px solid {ORANGE};padding-left:.6em"
        return "".join(f'<p style="{style}" class="warning">{escape(item)}</p>' for item in block.items)
    tag = "ol" if block.style == "numbered" else "ul"
    return f"<{tag}>{''.join(f'<li>{escape(item)}</li>' for item in block.items)}</{tag}>"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    head = f"<thead>{line('th', header)}</thead>" if header else ""
    body = "".join(line("td", row) for row in rows)
    return f'<div style="overflow-x:auto"><table>{head}<tbody>{body}</tbody></table></div>'


def _box(share: float, colour: str, tooltip: str = "") -> str:
    style = f"display:inline-block;vertical-align:top;height:100%;width:{100 * share:.2f}%;background:{colour}"
    return f'<span title="{escape(tooltip)}" style="{style}"></span>'


def _memory_bar(chart: MemoryBar) -> str:
    parts = [part for part in chart.parts if part.value > 0]
    whole = max(sum(part.value for part in parts), chart.limit_bytes) * 1.01
    stack = "".join(_box(part.value / whole, part.colour, part.label) for part in parts)
    left = f"left:{100 * chart.limit_bytes / whole:.2f}%"
    limit = f'<span style="position:absolute;top:-4px;bottom:-4px;{left};border-left:2px dashed {RED}"></span>'
    keys = [f'<span style="color:{part.colour}">&#9632;</span>&nbsp;{escape(part.label)}' for part in parts]
    keys.append(f'<span style="color:{RED}">&#9482;</span>&nbsp;{escape(chart.limit_label)}')
    style = "position:relative;height:2em;max-width:48em;margin:.8em 0;white-space:nowrap"
    picture = f'<div role="img" aria-label="{escape(chart.title)}" style="{style}">{stack}{limit}</div>'
    return f"{picture}<p>{' &ensp;'.join(keys)}</p>"


def _bars(chart: Bars) -> str:
    whole = max(bar.start + bar.value for bar in chart.bars) / _BARS_SHARE or 1
    lines = []
    for bar in chart.bars:
        drawn = _box(bar.start / whole, "none") + _box(max(bar.value / whole, _LEAST_VISIBLE_SHARE), bar.colour)
        lines.append(f"<span>{escape(bar.label)}</span>")
        lines.append(f'<span style="height:1.2em;white-space:nowrap">{drawn}&nbsp;{escape(bar.text)}</span>')
    style = "display:grid;grid-template-columns:auto 1fr;gap:.2em .8em;max-width:48em"
    return f'<div role="img" aria-label="{escape(chart.title)}" style="{style}">{"".join(lines)}</div>'
