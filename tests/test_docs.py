import re
import shlex
import textwrap

import pytest
from click.testing import CliRunner

import calc
from calc.cli import COMMANDS, vramplan
from calc.configs import tools
from calc.configs.tools import common, tool
from tests.support import ROOT
from tests.support.generated import current

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current_and_links_lead_somewhere(page):
    text = page.read_text()
    assert current(text) == text, "run python -m tests.support.generated"
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_names_every_public_name():
    text = (ROOT / "docs/reference.md").read_text()
    names = [f"`calc.{name}" for name in calc.__all__] + [f"`vramplan {name}" for name in COMMANDS]
    names += [f"`{key}`" for key in calc.estimate({"model": "gpt2"}).to_dict()]
    assert [name for name in names if name not in text] == []


@pytest.mark.parametrize(
    "line", re.findall(r"^vramplan ((?:estimate|sweep|plan) [^#\n]*)", PAGES[0].read_text(), re.MULTILINE)
)
def test_the_readmes_examples_run(line, monkeypatch):
    monkeypatch.chdir(ROOT)
    result = CliRunner().invoke(vramplan, shlex.split(line))
    assert result.exit_code == 0, result.output


def snippet(heading):
    text = (ROOT / "docs/extending.md").read_text().partition(f"## {heading}")[2]
    return textwrap.dedent(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]).strip()


def test_the_example_of_a_dialect_reads_its_file(tmp_path, monkeypatch):
    names = vars(tool) | {"common": common}
    exec(snippet("A dialect"), names)
    monkeypatch.setattr(tools, "TOOLS", (names["MY_TRAINER"], *tools.TOOLS))
    (file := tmp_path / "run.yaml").write_text("pretrained_path: gpt2\nblock_length: 256")
    read = calc.read_configs([file]).scenario
    assert [read[name] for name in ("model", "seq_len", "micro_batch", "checkpointing")] == ["gpt2", 256, 4, False]
