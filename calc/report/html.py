"""Tables and charts for a notebook, in HTML with no script, so that they also show in a saved one. Text stays text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape

from calc.report.palette import COLOURS, RED
from calc.units import format_bytes

# Jupyter would read what lies between two prices as mathematics.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


def card(headline: str, *parts: str) -> str:
    return f'<div class="{_NO_MATHS}"><p><b>{escape(headline)}</b></p>{"".join(parts)}</div>'


def remarks(sentences: Iterable[str]) -> str:
    return "".join(f'<p style="margin:.3em 0">{escape(sentence)}</p>' for sentence in sentences)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    return (
        f"<table><thead>{line('th', header)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )


def _block(share: float, colour: str, about: str = "") -> str:
    style = f"display:inline-block;vertical-align:top;height:100%;width:{100 * share:.2f}%;background:{colour}"
    return f'<span title="{escape(about)}" style="{style}"></span>'


def memory_bar(parts: Mapping[str, int], titles: Mapping[str, str], capacity: int, card_name: str) -> str:
    """The parts stacked, against the card's limit."""
    whole, sized = max(sum(parts.values()), capacity) * 1.01, {name: size for name, size in parts.items() if size > 0}
    stack = "".join(_block(size / whole, COLOURS[name], titles[name]) for name, size in sized.items())
    limit = f"position:absolute;top:-4px;bottom:-4px;left:{100 * capacity / whole:.2f}%;border-left:2px dashed {RED}"
    keys = [f'<span style="color:{COLOURS[name]}">&#9632;</span>&nbsp;{escape(titles[name])}' for name in sized]
    keys.append(f'<span style="color:{RED}">&#9482;</span>&nbsp;{escape(card_name)}: {format_bytes(capacity)}')
    return (
        '<div role="img" aria-label="GPU memory by part" style="position:relative;height:2em;max-width:48em;'
        f'margin:.8em 0;white-space:nowrap">{stack}<span style="{limit}"></span></div><p>{" &ensp;".join(keys)}</p>'
    )


def bars(values: Mapping[str, tuple[float, str]], text: Callable[[float], str], title: str) -> str:
    """By label: a value and its colour."""
    longest = max((value for value, _ in values.values()), default=0) or 1
    drawn = {
        label: f"{_block(0.8 * value / longest, colour)}&nbsp;{escape(text(value))}"
        for label, (value, colour) in values.items()
    }
    return _labelled(drawn, title)


def spans(values: Mapping[str, tuple[float, float, str]], title: str) -> str:
    """By label: a start and an end, as shares of the whole, and a colour. The shortest can still be seen."""
    drawn = {
        label: _block(0.99 * start, "none") + _block(max(0.99 * (end - start), 0.004), colour)
        for label, (start, end, colour) in values.items()
    }
    return _labelled(drawn, title)


def _labelled(drawn: Mapping[str, str], title: str) -> str:
    lines = "".join(
        f'<span>{escape(label)}</span><span style="height:1.2em;white-space:nowrap">{bar}</span>'
        for label, bar in drawn.items()
    )
    style = "display:grid;grid-template-columns:auto 1fr;gap:.2em .8em;max-width:48em"
    return f'<p><b>{escape(title)}</b></p><div role="img" aria-label="{escape(title)}" style="{style}">{lines}</div>'
