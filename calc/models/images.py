"""What a model's processor makes of an image."""

import json
from contextlib import suppress
from math import ceil, floor, inf, prod, sqrt
from typing import Any

from calc.errors import InputError
from calc.models.hub import fetch_file
from calc.models.presets import all_presets
from calc.models.source import Model
from calc.store import MemoryCache

_USUAL_SIDE = 224  # ImageNet's
# These are the limits of transformers' Qwen2VLImageProcessor, for a checkpoint that states none.
_FEWEST_TOKENS, _MOST_TOKENS = 4, 1280
_PROCESSOR_FILE = "preprocessor_config.json"
_processors: MemoryCache[Any] = MemoryCache(64, seconds=600)


def sides_of(size: int | str) -> tuple[int, int]:
    first, _, second = str(size).partition("x")
    return int(first), int(second or first)


def classified_size(model: Model, given: int | str | None) -> tuple[int, int]:
    side = model.inventory.config.get("image_size") or _USUAL_SIDE
    return sides_of(given or ("x".join(map(str, side[:2])) if isinstance(side, list) else side))


def token_grid(model: Model, given: int | str | None) -> tuple[int, int]:
    """For a tower that takes any size. Each side is rounded to whole tokens, within the processor's limits on area."""
    tower = model.inventory.tower
    assert tower is not None
    sides = sides_of(given or tower.side or floor(sqrt(_MOST_TOKENS)) * tower.token_side)
    first, second = (side / tower.token_side for side in sides)
    fewest, most = (pixels / tower.token_side**2 for pixels in _pixel_limits(model))
    fewest, grid = fewest or _FEWEST_TOKENS, (round(first), round(second))
    if fewest <= prod(grid) <= most:
        return grid
    rounding, wanted = (floor, most) if prod(grid) > most else (ceil, fewest)
    scale = sqrt(wanted / (first * second))
    return max(rounding(first * scale), 1), max(rounding(second * scale), 1)


def image_tokens(model: Model, given: int | str | None) -> int:
    tower = model.inventory.tower
    return (tower.tokens or prod(token_grid(model, given))) if tower else 0


def _pixel_limits(model: Model) -> tuple[float, float]:
    """With no processor to read, no image is taken to shrink."""
    stated = _processor(model)
    size = stated.get("size") if isinstance(stated.get("size"), dict) else {}
    fewest, most = (
        next((value for value in (stated.get(key), size.get(size_key)) if type(value) is int and value > 0), None)
        for key, size_key in (("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge"))
    )
    return min(fewest or 0, 2**24), most or inf


def _processor(model: Model) -> Any:
    if model.preset_id:
        return all_presets()[model.preset_id].processor
    key = model.key, model.repo, model.folder
    known = _processors.get(key)
    if known is None:
        with suppress(InputError, OSError, ValueError, RecursionError):
            if model.folder:
                known = json.loads((model.folder / _PROCESSOR_FILE).read_bytes())
            elif model.repo:
                known = json.loads(fetch_file(model.repo, _PROCESSOR_FILE).content)
        known = _processors.put(key, known if isinstance(known, dict) else {})
    return known
