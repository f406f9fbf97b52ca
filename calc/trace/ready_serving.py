"""What a preset's size table and serving result need, traced ahead of time."""

from typing import Any

from calc.models.presets import Preset
from calc.trace.serving import layout
from calc.trace.sizes import transformers_sizes


def ready_entries(preset: Preset) -> dict[str, Any]:
    return {"serving.layout": layout(preset.config), "sizes.transformers_sizes": transformers_sizes(preset.config)}
