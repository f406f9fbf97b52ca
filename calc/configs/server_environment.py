"""What stands around a server's command and bears on who can reach it: its environment, and its container's ports."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from calc.configs.secrets import holds_a_secret

_OF_A_SERVER = re.compile(r"(VLLM|SGLANG|LLAMA)_\w+|API_KEY", re.ASCII)
_KEY_VARIABLE = re.compile(r"^[^#\n]*?\b((?:VLLM|LLAMA|SGLANG_ADMIN)_API_KEY)\b", re.MULTILINE)
_READS_VARIABLES = re.compile(
    r"(?:^|[;&])[ \t]*(?:(?:source|\.)[ \t]+(?!\S*activate)\S*(?:env|secret|key|cred)|(?:export|eval)[ \t]+\"?\$\()",
    re.MULTILINE | re.IGNORECASE,
)


@dataclass(frozen=True)
class ServerEnvironment:
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None for a secret or an unknown value
    hides_variables: bool = False  # it also takes some from a file or a secret that we can't see
    published: tuple[str, ...] | None = None  # the values of a container's -p. None on the host's own network.


def server_environment_of(
    text: str,
    variables: Mapping[str, str],
    container_flags: Sequence[tuple[str, str]] | None,
    is_known: Callable[[str], bool],
) -> ServerEnvironment:
    """A key's variable counts wherever the text names it, since one too many only asks for a key."""
    flags = container_flags or ()
    passed_on = [value for name, value in flags if name in ("e", "env") and "=" not in value]
    named: dict[str, str | None] = dict.fromkeys([*passed_on, *_KEY_VARIABLE.findall(text)])
    for name, value in variables.items():
        named[name] = value if is_known(value) and not holds_a_secret(name, value) else None
    hides = any(name in ("env-file", "**") for name, _ in flags) or bool(_READS_VARIABLES.search(text))
    on_the_host = container_flags is None or any(
        name in ("net", "network") and value == "host" for name, value in flags
    )
    published = tuple(value if is_known(value) else "" for name, value in flags if name in ("p", "publish"))
    named = {name: value for name, value in named.items() if _OF_A_SERVER.fullmatch(name)}
    return ServerEnvironment(named, hides, None if on_the_host else published)


def docker_flags(container: Mapping[Any, Any], compose: bool) -> Iterator[tuple[str, str]]:
    """The flags of `docker run` that say the same of a Compose service, or of a Kubernetes container."""
    if container.get("env_file") or container.get("envFrom") or container.get("secrets"):
        yield "--env-file", "unseen"
    listed = container.get("environment") or container.get("env")
    for item in listed if isinstance(listed, list | dict) else ():  # also those whose values come from elsewhere
        name = str(item.get("name") if isinstance(item, dict) else item).partition("=")[0]
        if _OF_A_SERVER.fullmatch(name):
            yield "-e", name
    ports = container["ports"] if isinstance(container.get("ports"), list) else []
    on_an_address = [port for port in ports if isinstance(port, dict) and port.get("hostIP")]
    # A pod has its own address, so it publishes no ports.
    if container.get("network_mode") == "host" or not (compose or on_an_address):
        yield "--network", "host"
    for port in ports if compose else on_an_address:
        if isinstance(port, dict):
            address = port.get("host_ip") or port.get("hostIP") or "0.0.0.0"
            port = f"{address}::{port.get('target') or port.get('containerPort')}"
        yield "-p", str(port)
