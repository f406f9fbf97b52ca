"""The secret of one `vramplan app`. The browser that shows it is the owner's, and any other is a stranger's.

It lives only in this process's memory, so the worker does not inherit it and the next launch has another.
"""

import secrets
import time
from collections.abc import Mapping
from urllib.parse import urlsplit

_TICKET_SECONDS = 120


def _same(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), expected.encode())


class LaunchSecret:
    def __init__(self, port: int) -> None:
        self.token = secrets.token_hex(24)
        self.cookie_name = f"vramplan-{port}"  # a browser shares its cookies among a host's ports
        self.cookie_value = secrets.token_hex(24)
        self._tickets: dict[str, float] = {}

    def new_ticket(self) -> str:
        """A token that works once, and soon. It is for a browser's command line, which other users can read."""
        ticket = secrets.token_hex(24)
        self._tickets[ticket] = time.monotonic() + _TICKET_SECONDS
        return ticket

    def accepts(self, token: str) -> bool:
        return _same(token, self.token) or self._tickets.pop(token, 0) > time.monotonic()

    def is_shown_by(self, cookies: Mapping[str, str], headers: Mapping[str, str]) -> bool:
        """A page on another port of this host would be given the cookie too, so the page must be our own."""
        origin = urlsplit(headers.get("Origin", "")).netloc
        is_same_origin = origin in (headers.get("Host"), headers.get("X-Forwarded-Host"))
        return _same(cookies.get(self.cookie_name, ""), self.cookie_value) and is_same_origin


current: LaunchSecret | None = None  # set as the server starts. A hosted app has none.
