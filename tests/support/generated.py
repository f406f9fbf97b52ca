"""The parts of the docs that come from the code. `python -m tests.support.generated` rewrites them."""

import re

from calc import accuracy
from calc.markdown import markdown_table
from calc.scenario import field_specs
from tests.support import ROOT


def number(limit):
    return f"{limit:,.0f}" if 1 <= limit < 1e9 else f"{limit:g}"


def meaning(spec):
    choices = f" One of {', '.join(f'`{choice}`' for choice in spec.choices)}." if spec.choices else ""
    return spec.help + choices + ("" if spec.low is None else f" From {number(spec.low)} to {number(spec.high)}.")


def fields():
    titles = {("training", "inference"): "Both kinds", ("training",): "Training", ("inference",): "Inference"}
    sections = []
    for kinds, title in titles.items():
        rows = [
            (f"`{spec.name}`", spec.default_text, meaning(spec))
            for spec in field_specs().values()
            if spec.kinds == kinds
        ]
        sections.append(f"### {title}\n\n{markdown_table(('Field', 'Default', 'Meaning'), rows)}")
    return "\n\n".join(sections)


def errors():
    stored = accuracy.stored()
    credit = markdown_table(("Runs", "Measured by"), accuracy.CREDITS.items())
    return f"{stored.sentence()}\n\n{markdown_table(accuracy.SUMMARY_HEADER, stored.summary_rows())}\n\n{credit}"


def unchecked():
    return "\n".join(f"- {item}" for item in accuracy.NEVER_CHECKED)


def current(text):
    parts = {"fields": fields, "accuracy": errors, "unchecked": unchecked}
    block = re.compile(r"<!-- (\w+) -->.*?<!-- /\1 -->", re.DOTALL)
    return block.sub(lambda found: f"<!-- {found[1]} -->\n{parts[found[1]]()}\n<!-- /{found[1]} -->", text)


if __name__ == "__main__":
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(current(page.read_text()))
