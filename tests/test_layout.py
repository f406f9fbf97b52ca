"""The shape of the package. import-linter holds its layers; these hold what that can't see."""

import ast
from graphlib import TopologicalSorter

from tests.support import ROOT


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported_by(path, modules):
    """Also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = node.module
            if node.level:
                package = module_name(path.parents[node.level - 1] / "__init__.py")
                base = f"{package}.{node.module}" if node.module else package
            for alias in node.names:
                yield f"{base}.{alias.name}" if f"{base}.{alias.name}" in modules else base


def test_no_files_import_each_other_in_a_circle():
    modules = {module_name(path): path for path in (ROOT / "calc").rglob("*.py")}
    graph = {name: set(imported_by(path, modules)) & modules.keys() for name, path in modules.items()}
    assert "calc.job.job" in graph["calc.training.rank"] and "calc.record.hollow" in graph["calc.record.recorder"]
    TopologicalSorter(graph).prepare()  # It raises CycleError, which lists the circle.
