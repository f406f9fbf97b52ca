"""Widgets that show a value of the workspace and report the user's changes. They own nothing."""

from collections.abc import Callable
from functools import cache, partial
from inspect import signature
from typing import Any, NamedTuple

import streamlit as st

_LIVES = "widget lives"


class Life(NamedTuple):
    """One widget in the browser, from when it appears until something other than the user changes its value."""

    key: str
    number: int
    start: Any
    shape: Any


def life_of(
    name: str, value: Any, shown: Callable[[Any, Any], Any] = lambda start, state: state, shape: Any = None
) -> Life:
    """A widget that no longer shows `value`, or whose `shape` is another, gives way to a new one.

    `shown` tells what it shows.

    The browser sends every widget's value with each click. Were the old widget given the new value, a click made
    before that arrived would send the old one back, as if the user had chosen it.
    """
    lives: dict[str, Life] = st.session_state.setdefault(_LIVES, {})
    life = lives.get(name)
    if life is None:
        lives[name] = Life(name, 0, value, shape)
    elif (
        life.key not in st.session_state
        or life.shape != shape
        or shown(life.start, st.session_state[life.key]) != value
    ):
        lives[name] = Life(f"{name}.{life.number + 1}", life.number + 1, value, shape)
    return lives[name]


@cache
def _value_parameter(widget: Callable[..., Any]) -> str:
    return next(name for name in ("index", "default", "value") if name in signature(widget).parameters)


def control(
    widget: Callable[..., Any],
    label: str,
    name: str,
    value: Any,
    change: Callable[[Any], None],
    *,
    may_be_emptied: bool = False,
    **options: Any,
) -> None:
    key, parameter = life_of(name, value).key, _value_parameter(widget)
    if may_be_emptied:  # Streamlit allows that only in a widget whose default is empty
        st.session_state.setdefault(key, value)
        options[parameter] = None
    elif parameter == "index" and value is not None:
        options[parameter] = list(options["options"]).index(value)
    else:
        options[parameter] = value
    widget(label, key=key, on_change=partial(report_change, name, key, change), **options)


def report_change(name: str, key: str, change: Callable[[Any], None]) -> None:
    """Streamlit also calls back for a widget that has given way, if a late click still carries its value."""
    if st.session_state[_LIVES][name].key == key:
        change(st.session_state[key])


def choice(
    choices: dict[str, Any], widget: Callable[..., Any], label: str, name: str, default: Any, **options: Any
) -> Any:
    """A control whose value is one of a page's `choices`. Gives that value."""
    if "options" in options:
        default = _still_offered(default, list(options["options"]))
    value = choices.get(name, default)
    if isinstance(value, list) and isinstance(default, list):
        value = _still_offered(value, list(options["options"]))
    if not _is_allowed(value, default, options):
        value = default
    control(widget, label, name, value, lambda new: choices.update({name: new}), **options)
    return value


def _still_offered(value: Any, offered: list[Any]) -> Any:
    """Of several choices, those that still exist. In place of one that is gone, the first."""
    if isinstance(value, list):
        return [item for item in value if item in offered]
    return value if value in offered else next(iter(offered), None)


def _is_allowed(value: Any, default: Any, options: dict[str, Any]) -> bool:
    """A link may hold anything, and a pool or a workload that was chosen may be gone."""
    if type(value) is not type(default):
        return False
    if "options" in options:
        return isinstance(value, list) or value in list(options["options"])
    if isinstance(value, str):
        return len(value) <= options["max_chars"]
    return options.get("min_value", value) <= value <= options.get("max_value", value)


def open_tab(choices: dict[str, Any], name: str, labels: list[str], entry: str = "tab") -> tuple[str, Any]:
    """Draws the tabs, and gives the open one's label and container. Only that one is to be filled."""
    label = choices[entry] if choices.get(entry) in labels else labels[0]
    key, _, start, _ = life_of(name, label, shape=labels)  # the tab that it started on may be gone
    report = partial(report_change, name, key, lambda new: choices.update({entry: new}))
    tabs = st.tabs(labels, default=start, key=key, on_change=report)
    return label, tabs[labels.index(label)]


def uploader(label: str, name: str, receive: Callable[[Any], None], **options: Any) -> None:
    """Hands its files on and empties, so that the same file can be sent again."""
    key = life_of(name, False, lambda start, state: bool(state)).key

    def hand_on(uploaded: Any) -> None:
        if uploaded:
            receive(uploaded)

    st.file_uploader(label, key=key, on_change=partial(report_change, name, key, hand_on), **options)
