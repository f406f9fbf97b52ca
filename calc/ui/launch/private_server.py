"""The dashboard for its owner: it prints a link with the launch's secret, and trades that secret for a cookie."""

import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import quote, urlencode

import click
import streamlit as st
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from calc.ui.launch import secret

_PARAMETER = "token"


class _TokenToCookie:
    """The page is loaded only after a redirect, so the secret is never in an address that it could show or share."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope) if scope["type"] == "http" else None
        if request is None or _PARAMETER not in request.query_params:
            await self._app(scope, receive, send)
            return
        rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != _PARAMETER])
        page = "./" + quote(scope["path"].rpartition("/")[2])  # relative, so that it holds behind a proxy
        response = RedirectResponse(f"{page}?{rest}" if rest else page, 303, {"Cache-Control": "no-store"})
        launch = secret.current
        if launch and launch.accepts(request.query_params[_PARAMETER]):
            is_secure = scope["scheme"] == "https"
            response.set_cookie(
                launch.cookie_name, launch.cookie_value, httponly=True, samesite="strict", secure=is_secure
            )
        await response(scope, receive, send)


def _address() -> str:
    host = st.get_option("server.address")
    scheme = "https" if st.get_option("server.sslCertFile") else "http"
    base = st.get_option("server.baseUrlPath").strip("/")
    host = f"[{host}]" if ":" in host else host
    return f"{scheme}://{host}:{st.get_option('server.port')}/{base}".rstrip("/") + "/"


@asynccontextmanager
async def _announce(_: object) -> AsyncIterator[None]:
    launch = secret.current = secret.LaunchSecret(st.get_option("server.port"))
    click.echo(f"\nOpen the dashboard at:\n\n    {_address()}?{_PARAMETER}={launch.token}\n")
    click.echo("Keep this link to yourself: it lets a browser use your files and your Hub login.")
    if not st.get_option("server.headless"):
        link = f"{_address()}?{_PARAMETER}={launch.new_ticket()}"
        threading.Timer(0.2, webbrowser.open, [link]).start()  # once the socket listens
    yield


app = st.App(Path(__file__).with_name("dashboard.py"), lifespan=_announce, middleware=[Middleware(_TokenToCookie)])
