"""Our own scenario files, and a model's config.json."""

import re
from typing import Any

from calc.configs.config import Config, plain_key, word
from calc.configs.findings import Strength
from calc.configs.tools.tool import Row, Tool, table
from calc.errors import InputError
from calc.models.dimensions import DIMENSIONS
from calc.models.screening import screened
from calc.scenario import Scenario, field_specs

_SECRETS = ("token", "hf_token", "hub_token", "use_auth_token", "api_key")
_COUNTS = re.compile(r"^(n|num|d)_|_(size|dim|rank|ids?|layers|heads|window|embeddings|experts|length|positions)$")
_KEYWORDS = re.compile(r"^model_type$|dtype$|_act$|activation")
_NUMERAL = re.compile(r"-?\d{1,15}(\.\d{1,20})?(e[+-]?\d{1,2})?")


def _is_scenario(config: Config) -> bool:
    model = config.entries.get(("model",))
    if model and isinstance(model.value, dict) and not _describes_model(model.value):
        return False
    others = config.top_keys - {"version", *field_specs()}
    if config.has("version", "kind"):  # With either of these, a stray key is a mistake that we should report.
        return len(others) * 2 <= len(config.top_keys - {"version"}) and len(config.top_keys) > 1
    return not others and not config.has("gpu_memory_utilization")


def _describes_model(fields: dict[Any, Any]) -> bool:
    keys = set(map(plain_key, fields))
    return keys <= {"block", *DIMENSIONS} or ("model_type" in keys and not keys & {"name", "id", "name_or_path"})


def _read_scenario(config: Config) -> None:
    strays = {plain_key(key): value for key, value in config.data.items() if plain_key(key) not in field_specs()}
    try:
        Scenario(model="unnamed", **{key: value for key, value in strays.items() if key != "self"})
    except InputError as error:
        raise InputError(f"{config.file}: {error}") from None
    config.read_scenario_fields()


def _read_saved_result(config: Config) -> None:
    if scenario := config.section("scenario"):
        scenario.read_scenario_fields()


def _read_model_config(config: Config) -> None:
    try:
        model_config = screened(_typed(config.data))
    except InputError as error:
        raise InputError(f"{config.file}: {error}") from None
    config.state(config.entries["model_type",], "model", model_config, Strength.STRONG)


def _typed(value: Any, name: str = "") -> Any:
    """transformers checks types strictly, so quoted numbers and switches are put right first."""
    if isinstance(value, dict):
        keys = {key: str(key).strip() for key in value}
        keys = {key: text.lower() if text.isupper() or text.istitle() else text for key, text in keys.items()}
        return {keys[key]: _typed(item, keys[key]) for key, item in value.items() if keys[key] not in _SECRETS}
    if isinstance(value, list):
        return [_typed(item, name) for item in value]
    if isinstance(value, float) and value.is_integer() and _COUNTS.search(name):
        return int(value)
    if not isinstance(value, str):
        return value
    text = value.strip()
    if _NUMERAL.fullmatch(text):
        return int(text) if text.lstrip("-").isdigit() else _typed(float(text), name)
    return {"true": True, "false": False}.get(text.lower(), word(text) if _KEYWORDS.search(name) else text)


def _is_model_config(config: Config) -> bool:
    others = ("model", "training", "per_device_train_batch_size", "gradient_accumulation_steps")
    return config.has("model_type") and not config.has(*others)


def _field_row(name: str) -> Row:
    return Row((name,), write=lambda scenario: {name: scenario.to_dict().get(name)})


MODEL_CONFIG = Tool("config", "transformers", _is_model_config, table(Row(("model",), _read_model_config)))
SAVED_RESULT = Tool(
    "scenario", "vramplan", lambda config: config.has("scenario.model"), table(Row(("scenario",), _read_saved_result))
)
SCENARIO = Tool(
    "scenario", "vramplan", _is_scenario, table(Row(("scenario",), _read_scenario), *map(_field_row, field_specs()))
)
