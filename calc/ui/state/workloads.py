"""A workload's way from the plan to its own page, and a page's scenario's way into the plan."""

from typing import Any

from calc.configs.comparing import resolve
from calc.errors import InputError, quoted
from calc.planning.fleet.defaults import CHOSEN, LEFT_TO_THE_PLANNER, OF_THE_HARDWARE, for_the_planner, trimmed_scenario
from calc.planning.fleet.format import Workload
from calc.scenario import Scenario, as_scenario, field_specs
from calc.ui.state.draft import Draft, Opened
from calc.ui.state.view import View, as_texts, plain_text
from calc.ui.state.workspace import Workspace

ENTRY = "workload."  # starts the names of Add to plan's boxes among a page's choices
_OF_THE_POOL = ("host_ram_gib", "usd_per_gpu_hour")
_FOLLOW_OTHERS = ("gpus", "nodes", "sharding", "pipeline_parallel", "usd_per_gpu_hour")


def open_workload(workspace: Workspace, name: str, scenario: Scenario) -> None:
    fields = scenario.to_dict()
    workspace.draft.opened = Opened(name, as_texts(fields))
    workspace.open(fields, f"The workload {quoted(name)} took the place of this page's settings.", "Add to plan")
    _empty_boxes(workspace.view_of(scenario.kind))


def opened_workload(draft: Draft, view: View) -> Workload | None:
    name = draft.opened and draft.opened.name
    of_this_kind = (old for old in draft.plan.workloads if old.scenario and old.scenario.kind == view.kind)
    return next((old for old in of_this_kind if old.name == name), None)


def keeps_hardware(workload: Workload | None) -> bool:
    return {"gpu", "gpus"} <= _stated(workload)


def _stated(workload: Workload | None) -> set[str]:
    return workload.scenario.model_fields_set if workload and workload.scenario else set()


def put(draft: Draft, view: View, entries: dict[str, Any], update: bool) -> str:
    """Adds the scenario, or updates the opened workload. Gives a sentence on what the plan took, and what it didn't."""
    run, old = resolve(view.scenario()), opened_workload(draft, view)
    own = dict(entries)
    keep, tokens = own.pop("keep"), {"tokens": own.pop("tokens")} if "tokens" in own else {}
    fixed = _stated(old) & LEFT_TO_THE_PLANNER
    if keeps_hardware(old) and not keep:
        fixed -= CHOSEN
    changed = _changed(view, run, draft.opened) if old and draft.opened else set()
    fixed |= changed & OF_THE_HARDWARE
    fixed |= _stated(old) & (OF_THE_HARDWARE - CHOSEN)  # a measured time or a device map stays with its workload
    fields = for_the_planner(run, keep) | {name: getattr(run, name) for name in fixed} | tokens
    scenario = trimmed_scenario(Scenario(**fields))
    new = Workload.of(own | {"scenario": scenario})
    replaced = old.name if old and update else None
    draft.put_workload(new, replaced)
    draft.opened = Opened(new.name, as_texts(run.to_dict())) if replaced else None
    if replaced and tokens:  # or the next Update would bring the old count back
        view.set(tokens=scenario.tokens)
    _empty_boxes(view)
    unused = (changed if old else set(view.given)) & {*OF_THE_HARDWARE, *_OF_THE_POOL} - _stated(new)
    return f"{quoted(new.name)} is {'updated' if replaced else 'in the plan'}.{_account(scenario, unused)}"


def _changed(view: View, run: Scenario, opened: Opened) -> set[str]:
    """The fields that the user has changed since the workload was opened, less those that only followed."""
    try:
        before = resolve(as_scenario(opened.fields))
    except InputError:  # it was opened to be mended
        return set(view.given)
    differing = {name for name in field_specs() if getattr(run, name) != getattr(before, name)}
    return {name for name in differing if name in view.given or name not in _FOLLOW_OTHERS}


def _account(scenario: Scenario, unused: set[str]) -> str:
    specs, fields = field_specs(), scenario.to_dict()
    fixed = [f"{specs[name].label}: {plain_text(fields[name])}" for name in fields if name in OF_THE_HARDWARE]
    left = [spec.label for name, spec in specs.items() if name in unused]
    sentences = f" The planner must keep {'; '.join(fixed)}." if fixed else ""
    return sentences + (f" Left to the planner and its pools, whatever is set here: {', '.join(left)}." if left else "")


def _empty_boxes(view: View) -> None:
    for name in [name for name in view.choices if name.startswith(ENTRY)]:
        del view.choices[name]
