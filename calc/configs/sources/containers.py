"""Compose files and Kubernetes manifests, as the `docker run` commands that they stand for."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from calc.configs.server_environment import docker_flags
from calc.configs.sources.node_labels import card_of

_GPU_COUNTS = ("nvidia.com/gpu", "amd.com/gpu", "count", "gpus")


def describes_containers(data: Any) -> bool:
    if not isinstance(data, dict):
        return False
    return isinstance(data.get("services"), dict) or {"apiVersion", "kind"} <= data.keys()


def as_script(manifests: list[Any]) -> str:
    mappings = list(_mappings(manifests))
    containers = [item for item in mappings if item.keys() & {"image", "build"}]
    flags = _pod_flags(mappings)
    script = [_command(item, flags.get(id(item), []), compose="services" in manifests[0]) for item in containers]
    for config_map in (item["data"] for item in mappings if item.get("kind") == "ConfigMap" and "data" in item):
        for name, text in config_map.items() if isinstance(config_map, dict) else ():
            script.insert(0, heredoc(str(name), str(text)))
    return "\n".join(script)


def _pod_flags(mappings: list[dict[Any, Any]]) -> dict[int, list[str]]:
    """What a pod, or the job around it, asks for each container. Docker has no flags for these, so they are ours."""
    flags: dict[int, list[str]] = {}
    for spec in mappings:
        asked = {"node-card": card_of(spec), "active-deadline-seconds": spec.get("activeDeadlineSeconds")}
        words = [f"--{name}={shlex.quote(str(value))}" for name, value in asked.items() if value]
        if not words:
            continue
        for container in _mappings(spec):
            flags.setdefault(id(container), []).extend(words)
    return flags


def heredoc(name: str, text: str) -> str:
    """The command that writes this file, so that a later one can point to it."""
    return f"cat > {shlex.quote(name)} <<'END_OF_FILE'\n{text}\nEND_OF_FILE"


def _mappings(data: Any) -> Iterator[dict[Any, Any]]:
    if isinstance(data, dict):
        yield data
        yield from _mappings(list(data.values()))
    elif isinstance(data, list):
        for child in data:
            yield from _mappings(child)


def _command(container: dict[Any, Any], flags: list[str], compose: bool) -> str:
    entry, arguments = (container.get(key) for key in (("entrypoint", "command") if compose else ("command", "args")))
    words = [_word(container.get("image") or "image", compose), _words(entry, compose), _words(arguments, compose)]
    if entry:
        words.insert(0, "--entrypoint env")
    if entry and isinstance(entry, list) and re.fullmatch(r"-\w*c", str(entry[-1])):
        words[-1] = _words(["-c", *(arguments if isinstance(arguments, list) else [arguments])], compose)[3:]
    for item in _mappings([container.get("resources"), container.get("deploy"), {"gpus": container.get("gpus")}]):
        counts = [str(item.get(key)) for key in _GPU_COUNTS]
        counts.append(str(len(item["device_ids"])) if isinstance(item.get("device_ids"), list) else "")
        words[:0] = [f"--gpus {count}" for count in counts if count.isdecimal()]
        limits = item.get("limits")
        if isinstance(limits, dict) and limits.get("memory"):
            words.insert(0, f"--{'memory' if compose else 'memory-quantity'}={_word(limits['memory'], compose)}")
    if memory := container.get("mem_limit"):
        words.insert(0, f"--memory={_word(memory, compose)}")
    words[:0] = [f"{flag} {_word(value, compose)}" for flag, value in docker_flags(container, compose)]
    exports = [f"export {name}={_word(value, compose)}" for name, value in _environment(container)]
    return "\n".join([*exports, f"docker run {' '.join([*flags, *words])}"])


def _environment(container: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    listed = container.get("environment") or container.get("env") or []
    if isinstance(listed, dict):
        listed = list(listed.items())
    for item in listed if isinstance(listed, list) else ():
        if isinstance(item, dict):
            item = (item.get("name"), item.get("value"))
        name, value = item if isinstance(item, tuple) else str(item).partition("=")[::2]
        if re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) and value not in (None, ""):
            yield name, value


def _words(given: Any, compose: bool) -> str:
    if not isinstance(given, list):
        return " ".join(str(given or "").replace("\\\n", " ").replace("$$", "$").split("\n"))
    return " ".join(
        shlex.quote(str(word).replace("$$", "$"))
        if re.fullmatch(r"-\w*c", str(before)) and " " in str(word)
        else _word(word, compose)
        for before, word in zip(["", *given], given, strict=False)
    )


def _word(value: Any, compose: bool) -> str:
    """In double quotes, so that its variables are still filled in. Kubernetes writes them as $(NAME)."""
    text = str(value) if compose else re.sub(r"\$\((\w+)\)", r"${\1}", str(value))
    return text if re.fullmatch(r"[\w./:=-]+", text) else '"' + re.sub(r'(["\\`])', r"\\\1", text) + '"'
