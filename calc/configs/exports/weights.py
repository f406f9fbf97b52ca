"""How an export names the model's weights."""

from typing import Any

from calc.configs.findings import PLACEHOLDER
from calc.configs.model_names import gguf_type
from calc.models.gguf import names_gguf
from calc.models.hub import parse_repo
from calc.models.source import load_model
from calc.scenario import Scenario
from calc.serving.engines import ENGINES


def checkpoint(scenario: Scenario) -> tuple[str | None, str | None]:
    """What `from_pretrained` takes, and its revision. Typed dimensions and bare configs have no checkpoint."""
    if isinstance(scenario.model, str) and "gguf" in scenario.model.lower() and ENGINES[scenario.engine].reads_gguf:
        return None, None
    return checkpoint_of(scenario.model)


def checkpoint_of(given: str | dict[str, Any]) -> tuple[str | None, str | None]:
    model = load_model(given)
    if model.folder:
        return str(model.folder.resolve()), None
    if model.repo is None or model.repo.folder:  # For a subfolder, the id alone would load another model.
        return None, None
    named = parse_repo(given) if isinstance(given, str) else None
    repo = named if named and "/" in named.id else model.repo  # a preset stands for several checkpoints
    return repo.id, None if repo.revision == "main" else repo.revision


def gguf_source(scenario: Scenario, in_file: str | None) -> list[str]:
    """llama-server's flag for the model, with its value. `in_file` is the name in the user's file."""
    name = in_file or (scenario.model if isinstance(scenario.model, str) else "")
    type_ = "F16" if scenario.quantization == "none" else scenario.quantization.upper()
    stored = gguf_type(name)
    if names_gguf(name) and (stored is None or stored.sized_as == scenario.quantization):
        return ["--model-url" if "://" in name else "-m", name.replace("/blob/", "/resolve/")]
    repo = parse_repo(name) if name.lower().endswith("gguf") and not names_gguf(name) else None
    if repo:
        return ["-hf", f"{repo.id}:{type_}"]
    return ["-m", f"{PLACEHOLDER}-{type_}.gguf"]
