"""`vramplan app`."""

import ipaddress
import os
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from runpy import run_module
from typing import Any

import click

LAUNCH = Path(__file__).parents[1] / "ui" / "launch"


def is_loopback(address: str) -> bool:
    try:
        return address == "localhost" or ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def _flags(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flags(value, f"{prefix}{name}.")
        else:
            yield f"--{prefix}{name}={str(value).lower() if isinstance(value, bool) else value}"


@click.command("app", context_settings={"ignore_unknown_options": True})
@click.option("--port", "--server.port", "port", type=click.IntRange(1, 65535), help="The first free one from 8501.")
@click.option(
    "--address",
    "--server.address",
    "address",
    default="127.0.0.1",
    envvar="STREAMLIT_SERVER_ADDRESS",
    help="Where to listen. On any but loopback, every visitor is a stranger. [127.0.0.1]",
)
@click.option("--headless", is_flag=True, help="Don't open a browser.")
@click.argument("streamlit_options", nargs=-1, type=click.UNPROCESSED)
def command(port: int | None, address: str, headless: bool, streamlit_options: tuple[str, ...]) -> None:
    """Open the dashboard. Other options go to `streamlit run`.

    Only a browser that has opened the printed link may use this machine's files and Hub login.
    """
    settings = tomllib.loads((LAUNCH / "config.toml").read_text(encoding="utf-8"))
    settings["server"] |= {"address": address, "showEmailPrompt": False}
    if port:
        settings["server"]["port"] = port
    if headless:
        settings["server"]["headless"] = True
    script = "dashboard.py"
    if is_loopback(address) and not os.environ.get("VRAMPLAN_TRUST_VISITORS"):
        script = "private_server.py"
        settings["logger"] = {"hideWelcomeMessage": True}  # Streamlit's own link lacks the secret
    sys.argv = ["streamlit", "run", str(LAUNCH / script), *_flags(settings), *streamlit_options]
    run_module("streamlit", run_name="__main__")
