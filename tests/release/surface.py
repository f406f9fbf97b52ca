"""What this checkout offers, as plain data. The recorder stores it, and the tests compare it with what was stored."""

import inspect
import json
import shlex
from collections.abc import Mapping

import click
from click.testing import CliRunner

import calc
from calc.cli import vramplan

# Their keys are the user's or the model's, and not names of ours.
FREE_KEYS = ("changes", "device_map", "gpu_hours_by_team", "max_memory", "model", "usd_by_team", "value")


def run(command, folder):
    """A command line, in which {} stands for the release's folder."""
    arguments = [word.replace("{}", str(folder)) for word in shlex.split(command)]
    return CliRunner().invoke(vramplan, arguments, catch_exceptions=False)


def commands():
    found = {}
    for name in ("", *vramplan.list_commands(None)):
        command = vramplan.get_command(None, name) if name else vramplan
        arguments = [param for param in command.params if isinstance(param, click.Argument)]
        options = [param for param in command.params if isinstance(param, click.Option)]
        found[name] = {f"argument {place}": _parameter(param) for place, param in enumerate(arguments, 1)}
        found[name] |= {flag: _parameter(param) for param in options for flag in param.opts}
    return found


def _parameter(param):
    """The ways in which it may be given. A later release may add ways."""
    is_flag = getattr(param, "is_flag", False)
    ways = {
        "left out": not param.required,
        "bare": is_flag or getattr(param, "_flag_needs_value", False),
        "with a value": not is_flag,
        "repeated": param.multiple or param.nargs == -1,
    }
    choices = [f"={choice}" for choice in getattr(param.type, "choices", ())]
    return [way for way, allowed in ways.items() if allowed] + choices


def signatures():
    found = {}
    for name in calc.__all__:
        value = getattr(calc, name)
        parameters = inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()
        found[name] = [
            {
                "name": each.name,
                "kind": each.kind.name,
                "default": None if each.default is each.empty else repr(each.default),
            }
            for each in parameters
        ]
    return found


def scenario_fields():
    from calc.scenario import field_specs

    return {
        name: {
            "kinds": list(spec.kinds),
            "choices": list(spec.choices),
            "limits": [spec.low, spec.high] if spec.low is not None else [],
        }
        | ({} if spec.depends else {"default": as_json(spec.default)})
        for name, spec in field_specs().items()
    }


def presets():
    from calc.hardware.gpus import all_gpus
    from calc.models.presets import all_presets

    return {"models": list(all_presets()), "gpus": list(all_gpus())}


def printed_shape(lines, folder):
    """The keys and types that these commands print, all together."""
    return _shape(json.loads(run(line, folder).stdout) for line in lines)


def returned_shape(function, calls, folder):
    """The attributes and types of what these calls return, all together."""
    calls = json.loads(json.dumps(calls).replace("{}/", f"{folder.as_posix()}/"))
    return _shape(getattr(calc, function)(**arguments) for arguments in calls)


def _shape(values):
    types = {}
    for value in values:
        for path, name in _walk(value, ""):
            types.setdefault(path, set()).add(name)
    return {path: sorted(names) for path, names in sorted(types.items())}


def _walk(value, path):
    if path.endswith(FREE_KEYS) and isinstance(value, dict):
        yield path, "dict"
    elif hasattr(value, "to_dict"):
        yield path, "Scenario" if isinstance(value, calc.Scenario) else "record"
        for key in value.to_dict():
            yield from _walk(getattr(value, key), f"{path}.{key}")
    elif isinstance(value, Mapping):
        yield path, "dict"
        for key, item in value.items():
            yield from _walk(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        yield path, "list" if isinstance(value, list) else "tuple"
        for item in value:
            yield from _walk(item, f"{path}[]")
    else:
        plain = [kind.__name__ for kind in (bool, int, float, str) if isinstance(value, kind)]
        yield path, "null" if value is None else plain[0] if plain else type(value).__name__


def as_json(value):
    return json.loads(json.dumps(value))
