"""The visitor's plan: kept in the session, and mirrored in the URL. The server stores nothing else of it."""

from typing import Any

import streamlit as st

from calc.errors import InputError
from calc.planning.fleet.defaults import settled, trimmed
from calc.planning.fleet.files import example_plan, pack, read_plan, to_json, unpack
from calc.planning.fleet.format import Plan
from calc.ui.planning import links
from calc.ui.planning.rows import TABLES, Rows, entries_of, rows_of
from calc.ui.text import show_warning

_UNDO_STEPS = 5  # each holds a whole plan


class Draft:
    def __init__(self) -> None:
        self.plan = example_plan()  # the last that was valid
        self.baseline: Plan | None = None
        self.rows: dict[str, Rows] = {}  # by table, as typed
        self.faults: dict[str, str] = {}  # by table, while its rows are not valid
        self.revision = 0  # rises when something other than a table changes the rows
        self.messages: list[str] = []  # about the last file, link or change that was tried
        self.opened: str | None = None  # the workload that was sent to its own page
        self.earlier: list[Plan] = []
        self._written: dict[str, str] = {}
        self._packed: dict[str, tuple[Plan, str]] = {}

    @classmethod
    def open(cls) -> "Draft":
        """The session's draft, updated from the URL if that was changed from outside."""
        if "plan.draft" not in st.session_state:
            st.session_state["plan.draft"] = cls()
        draft: Draft = st.session_state["plan.draft"]
        for name in ("plan", "baseline"):
            if (packed := st.query_params.get(name)) and packed != draft._written.get(name):
                draft._read_link(name, packed)
        return draft

    def _read_link(self, name: str, packed: str) -> None:
        self._written[name] = packed
        try:
            plan = trimmed(read_plan(unpack(packed), f"The link's {name}"))
        except InputError as error:
            self.messages = [f"{error} The plan below was left as it was."]
            return
        if name == "plan":
            self.replace(plan)
        else:
            self.baseline = plan

    def replace(self, plan: Plan) -> None:
        self._take(plan)
        self.rows, self.faults = {}, {}
        self.revision += 1

    def _take(self, plan: Plan) -> None:
        if plan != self.plan:
            self.earlier = [*self.earlier, self.plan][-_UNDO_STEPS:]
        self.plan, self.messages = plan, []

    def undo(self) -> None:
        *earlier, plan = self.earlier
        self.replace(plan)
        self.earlier = earlier

    def set(self, **fields: Any) -> None:
        """Fields that no table shows."""
        try:
            self._take(self.plan.changed(**fields))
        except InputError as error:
            self.messages = [str(error)]

    def table(self, name: str) -> Rows:
        if name not in self.rows:
            self.rows[name] = rows_of(self.plan, name)
        return self.rows[name]

    def edit(self, name: str, rows: Rows) -> None:
        """What was typed is kept even while it is refused."""
        self.rows[name] = rows
        try:
            self._take(self.plan.changed(**{name: entries_of(rows, name)}))
            self.faults.pop(name, None)
            if name == "workloads" and not self.faults:
                self.rows.pop("team_budgets_usd", None)  # it lists the teams
        except InputError as error:
            self.faults[name] = f"{TABLES[name]} table: {error}"

    def packed(self, name: str) -> str:
        plan = self.plan if name == "plan" else self.baseline
        if plan and (name not in self._packed or self._packed[name][0] is not plan):
            self._packed[name] = plan, pack(to_json(settled(plan)))
        self._written[name] = self._packed[name][1] if plan else ""
        return self._written[name]

    def publish(self, *names: str) -> None:
        too_large = links.publish({name: self.packed(name) for name in names})
        if "plan" in too_large:
            show_warning("This plan is too large for a link, so a reload would lose it. Save it as YAML to keep it.")
        elif too_large:
            st.caption("The link has room for the plan, but not for its baseline.")
