"""Of the configs that a script builds, which its run uses, and what is known of them."""

from collections.abc import Iterator, Sequence
from typing import Any

from calc.configs.sources.python.objects import ANY_KEY, Call, Unknown, choices

_LIGHTNING = ("lightning", "pytorch_lightning")
# Lightning's arguments that bear on memory, by the keys that stand for the same elsewhere.
_OF_LIGHTNING = {
    "num_nodes": "num_nodes",
    "strategy": "fsdp",
    "precision": "mixed_precision",
    "plugins": "mixed_precision",
    "accumulate_grad_batches": "gradient_accumulation_steps",
    ANY_KEY: ANY_KEY,
}
_TAKE_TRAINING_ARGUMENTS = ("transformers", "trl", "unsloth", "sentence_transformers", "")
_APPLY_ADAPTERS = ("get_peft_model", "add_adapter", "inject_adapter_in_model")


def _handed(call: Call) -> list[Any]:
    return [one for given in (*call.arguments, *call.keywords.values()) for one in choices(given)]


def _is_training(value: Any) -> bool:
    return isinstance(value, Call) and value.is_config and not value.name.startswith(("Lora", "BitsAndBytes"))


def used_configs(calls: Sequence[Call]) -> list[Call]:
    """A config that is built and handed to nothing says nothing, unless the script is a part with no trainer."""
    configs, trainers = [call for call in calls if call.is_config], [call for call in calls if call.is_trainer]
    handed = {id(one) for call in calls if call.name != "print" for one in _handed(call)}
    trained = {id(one) for trainer in trainers for one in _handed(trainer) if _is_training(one)}
    if not trained:
        return configs
    is_open = any(ANY_KEY in call.keywords for call in calls if call.is_trainer or call.name == "from_pretrained")
    takers = [call for call in calls if call.is_config or call.name in ("from_pretrained", "Accelerator")]
    nested = {id(one) for taker in takers for one in _handed(taker)}
    return [
        config
        for config in configs
        if id(config) in (trained | nested if _is_training(config) else handed)
        or (is_open and not _is_training(config))
    ]


def agreed(calls: Sequence[Call]) -> dict[str, Any]:
    """Their keywords as they were when training began. Where any two differ, the value is unknown."""
    states = [state for call in calls for state in call.trained_with or [call.keywords]]
    found = {key: value for state in states for key, value in state.items()}
    for key, value in found.items():
        if len(states) > 1 and not all(key in state and _looks_alike(state[key], value) for state in states):
            found[key] = Unknown(key)
    return found


def _looks_alike(first: Any, second: Any) -> bool:
    if isinstance(first, Call) and isinstance(second, Call):  # Their keywords are compared separately.
        return first.name == second.name
    return bool(first == second)


def always_runs(ways: Sequence[Call], calls: Sequence[Call]) -> bool:
    """Whether one of these calls has run, and been applied, whenever a trainer is built."""
    users = [call for call in calls if call.name in _APPLY_ADAPTERS and any(way in _handed(call) for way in ways)]
    anchors = [call for call in calls if call.is_trainer] or [call for call in calls if call.name == "backward"]
    branches = [anchor.branch for anchor in anchors] or [()]
    return all(any(branch[: len(way.branch)] == way.branch for way in users or ways) for branch in branches)


def unread_of_trainers(calls: Sequence[Call]) -> Iterator[str]:
    """The keys that stand for what a trainer is given and we can't read."""
    for call in calls:
        keywords = call.keywords
        if call.package in _LIGHTNING and call.name in ("Trainer", "Fabric"):
            yield from (key for name, key in _OF_LIGHTNING.items() if name in keywords)
            if keywords.get("devices") != 1:  # Without devices, Lightning takes every GPU.
                yield "num_gpus"
        elif call.is_trainer:
            given = keywords.get("args")
            if given is None:  # It may be a positional argument, after the model.
                places = (one for one in call.arguments[1:] if any(map(_is_training, choices(one))))
                is_second = call.name in ("Trainer", "SFTTrainer", "Seq2SeqTrainer") and call.arguments[1:]
                given = next(places, call.arguments[1] if is_second else None)
            is_read = all(map(_is_training, choices(given))) or (
                given is None and call.package in _TAKE_TRAINING_ARGUMENTS
            )
            if not is_read or (ANY_KEY in keywords and given is None) or _is_spread(call):
                yield ANY_KEY
            elif ANY_KEY in keywords and "peft_config" not in keywords and call.package == "trl":
                yield "use_peft"
        if call.is_trainer or call.name in _APPLY_ADAPTERS:
            adapters = keywords.get("peft_config")
            if adapters is None and not call.is_trainer and not call.owner.startswith("Fast"):
                adapters = call.arguments[-1] if call.arguments else None
            is_lora = [isinstance(one, Call) and one.is_config for one in choices(adapters)]
            if adapters is not None and not all(is_lora):
                yield "use_peft"


def _is_spread(call: Call) -> bool:
    return any(isinstance(one, Unknown) and one.spelling == "*" for one in call.arguments)
