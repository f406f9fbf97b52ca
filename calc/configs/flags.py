"""Scenario fields as the command's flags, quoted for a shell."""

import shlex
from collections.abc import Mapping
from typing import Any

from calc.scenario import field_specs
from calc.scenario.fields import as_text


def as_flags(fields: Mapping[str, Any]) -> str:
    return shlex.join(part for name, value in fields.items() for part in (field_specs()[name].flag, as_text(value)))
