"""How a result shows in a notebook, without knowing of the reports that word it."""

from functools import singledispatch


@singledispatch
def notebook_html(result: object) -> str | None:
    """`calc.report.notebook` registers each kind of result. For None, a notebook shows the result's repr."""
    return None


class ShownInNotebook:
    def _repr_html_(self) -> str | None:
        return notebook_html(self)
