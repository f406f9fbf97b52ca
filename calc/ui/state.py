"""A page's scenario: what the user set, kept in the session and mirrored in the URL."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import streamlit as st

from calc.configs.comparing import resolve
from calc.errors import InputError
from calc.scenario import Scenario, as_scenario, field_specs
from calc.ui.navigation import parameters_of

MAX_MODEL_IN_URL = 6000  # characters; proxies commonly refuse a request line past 8 KB
# Parameters that belong to a page or a panel, not to the scenario.
OTHER_PARAMETERS = ("tab", "compare", "plan", "library")


class View:
    """`given` holds only what the user chose, so that the other defaults follow the model and the GPU."""

    def __init__(self, kind: str, given: Mapping[str, Any]) -> None:
        self.kind = kind
        self.given = dict(given)
        self.warnings: list[str] = []  # shown beside the verdict, until the scenario is replaced
        self.resolved: Scenario | None = None  # the last that could be worked out
        self._written: dict[str, str] = {}
        self._may_hold_defaults = False

    @classmethod
    def open(cls, kind: str, start: Mapping[str, Any], name: str | None = None) -> "View":
        """The session's view of this name, updated from the URL if that was changed from outside."""
        key = f"view.{name or kind}"
        if key not in st.session_state:
            st.session_state[key] = cls(kind, start)
        view: View = st.session_state[key]
        linked = {key: value for key, value in st.query_params.to_dict().items() if key not in OTHER_PARAMETERS}
        if linked and linked != view._written:
            view._read_link(linked, start)
        return view

    def _read_link(self, linked: dict[str, str], start: Mapping[str, Any]) -> None:
        fields = {name.strip().lower().replace("-", "_"): value for name, value in linked.items() if value.strip()}
        unknown = [name for name in fields if name not in field_specs() and name != "version"]
        known = {name: value for name, value in fields.items() if name not in unknown}
        self.replace(known if "model" in known else {**start, **known})
        if unknown:
            self.warnings = [f"The link's {', '.join(unknown)[:200]} is no scenario field, and was left out."]

    def set(self, **fields: Any) -> None:
        """None returns a field to its default."""
        self.given = {name: value for name, value in (self.given | fields).items() if value is not None}

    def replace(self, scenario: Scenario | Mapping[str, Any], warnings: list[str] | None = None) -> None:
        self.given = scenario.to_dict() if isinstance(scenario, Scenario) else dict(scenario)
        self.warnings = warnings or []
        self._may_hold_defaults = True

    def scenario(self) -> Scenario:
        """Raises `InputError` while an entry is bad."""
        return as_scenario({"kind": self.kind} | self.given)

    def resolve(self) -> Scenario:
        self.resolved = resolve(self.scenario())
        if self._may_hold_defaults:
            self._may_hold_defaults = False
            self._forget_defaults(self.resolved)
        return self.resolved

    def _forget_defaults(self, resolved: Scenario) -> None:
        """A link holds every field. Those that equal their default go back to following it."""
        specs, given = field_specs(), self.scenario().to_dict()
        given = {n: value for n, value in given.items() if specs[n].depends or getattr(resolved, n) != specs[n].default}
        for name in [name for name in given if name != "model" and specs[name].depends]:
            rest = {other: value for other, value in given.items() if other != name}
            with suppress(InputError):
                if resolve(as_scenario({"kind": self.kind} | rest)).to_dict() == resolved.to_dict():
                    given = rest
        self.given = given

    def value(self, name: str) -> Any:
        """What a control should show: the entry if it is valid, else the worked-out value."""
        if name in self.given:
            with suppress(InputError):
                return getattr(Scenario(**{"model": "any", name: self.given[name]}), name)
        return getattr(self.resolved, name) if self.resolved else field_specs()[name].default

    def publish(self, resolved: Scenario | None) -> None:
        """Write the URL. With every field worked out, a link keeps its meaning; after an error it keeps the entries."""
        parameters = parameters_of(resolved.to_dict() if resolved else self.given)
        if len(parameters.get("model", "")) > MAX_MODEL_IN_URL:
            parameters = {}
            st.caption("This config is too long for a link. Export the scenario to keep it.")
        current = st.query_params.to_dict()
        wanted = parameters | {name: value for name, value in current.items() if name in OTHER_PARAMETERS}
        if wanted != current:
            st.query_params.from_dict(wanted)
        self._written = parameters


def control(
    widget: Callable[..., Any], label: str, key: str, value: Any, change: Callable[[Any], None], **options: Any
) -> None:
    """A widget that shows `value`, wherever that came from, and reports the user's changes."""
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value
    widget(label, key=key, on_change=lambda: change(st.session_state[key]), **options)
