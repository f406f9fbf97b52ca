"""A Hub, or something in its place, that answers badly; and URLs that name more than a repository."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import calc
from calc.access import Access, acting_as
from calc.configs.exports import export
from calc.models import hub
from calc.models.hub import Repo, fetch_config, parse_repo
from calc.models.source import load_model
from tests.training.support import SMALL

LLAMA = SMALL["llama"]
PAGE = "https://huggingface.co/lab/small"


@pytest.mark.parametrize(
    "body",
    [b"<html>Log in</html>", b'{"error": "busy"}', b'{"message": "busy"}', b"[]", b"", b" " * (2**20 + 1)],
    ids=lambda body: repr(body[:12]),
)
def test_a_false_200_neither_replaces_nor_bypasses_a_stored_config(mock_hub, body):
    mock_hub.add("lab/small", LLAMA)
    fetch_config(Repo("lab/small"))
    for reply in ((200, {}, body), (503, {}, b"")):
        hub._recent.clear()
        mock_hub.route("lab/small", "config.json", lambda _, reply=reply: reply)
        assert fetch_config(Repo("lab/small")) == (LLAMA, False)


def test_a_false_200_is_named_and_is_not_remembered(mock_hub):
    mock_hub.add("lab/small", {"error": "busy"})
    with pytest.raises(calc.InputError, match="An error message came in place of"):
        load_model("lab/small")
    mock_hub.add("lab/small", LLAMA)
    assert fetch_config(Repo("lab/small")) == (LLAMA, False)


def test_dripping_headers_end_at_the_deadline(mock_hub, monkeypatch):
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.5)
    done, dripped = threading.Event(), []

    def drip(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while len(dripped) < 500 and not done.wait(0.02):
            dripped.append(request.wfile.write(b"a"))
        request.wfile.write(b"\r\nContent-Length: 2\r\n\r\n{}")
        raise ConnectionError

    mock_hub.route("lab/slow", "config.json", drip)
    with pytest.raises(calc.InputError, match="too slowly"):
        fetch_config(Repo("lab/slow"))
    done.set()
    assert len(dripped) < 500
    mock_hub.add("lab/small", LLAMA)
    assert fetch_config(Repo("lab/small"))[0] == LLAMA


def test_one_visitors_timeout_leaves_anothers_request_alone(mock_hub, monkeypatch):
    asked, cut_off = threading.Event(), threading.Event()

    def patient(_):
        asked.set()
        cut_off.wait(30)
        return 200, {}, json.dumps(LLAMA).encode()

    def drip(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while not cut_off.wait(0.02):
            request.wfile.write(b"a")
        raise ConnectionError

    mock_hub.route("lab/small", "config.json", patient)
    mock_hub.route("lab/slow", "config.json", drip)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(fetch_config, Repo("lab/small"))
        asked.wait(30)
        monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.1)
        with pytest.raises(calc.InputError):
            fetch_config(Repo("lab/slow"))
        cut_off.set()
        assert other.result() == (LLAMA, False)


@pytest.mark.parametrize("header", [{"RateLimit": '"resolvers";r=0;t=240'}, {"Retry-After": "240"}])
def test_a_long_limit_is_named_and_the_hub_is_left_alone_until_it_ends(mock_hub, monkeypatch, header):
    mock_hub.route("lab/small", "config.json", lambda _: (429, header, b""))
    for repo in ("lab/small", "lab/other"):
        with pytest.raises(calc.InputError, match=r"Try again in 2\d\d s"):
            fetch_config(Repo(repo))
    assert len(mock_hub.requests) == 1
    mock_hub.add("lab/small", LLAMA)
    with acting_as(Access(False, False, "hf_mine")):  # a token has a limit of its own
        assert fetch_config(Repo("lab/small"))[0] == LLAMA
    later = hub.time.monotonic() + 241
    monkeypatch.setattr(hub, "time", SimpleNamespace(monotonic=lambda: later))
    assert fetch_config(Repo("lab/small")) == (LLAMA, False)


@pytest.mark.parametrize(("header", "slept"), [('"api";r=0;t=2', 2), ("nonsense", 0)])
def test_a_short_limit_is_sat_out(mock_hub, monkeypatch, header, slept):
    replies, pauses = [(200, {}, json.dumps(LLAMA).encode()), (429, {"RateLimit": header}, b"")], []
    mock_hub.route("lab/small", "config.json", lambda _: replies.pop())
    monkeypatch.setattr(hub, "time", SimpleNamespace(monotonic=hub.time.monotonic, sleep=pauses.append))
    assert fetch_config(Repo("lab/small")) == (LLAMA, False) and pauses == [slept]


def test_an_anonymous_429_is_asked_again_with_the_token(mock_hub):
    def limited(request):
        return (200, {}, json.dumps(LLAMA).encode()) if request.headers.get("Authorization") else (429, {}, b"")

    mock_hub.route("lab/small", "config.json", limited)
    with acting_as(Access(False, False, "hf_mine")):
        assert fetch_config(Repo("lab/small")) == (LLAMA, True)  # it may be private, for all that we saw
    with acting_as(Access(False, False)), pytest.raises(calc.InputError, match="limiting requests"):
        fetch_config(Repo("lab/small"))


@pytest.mark.parametrize(
    "location", ["http://[broken", "//[", "http://127.0.0.1:port/", "http://xn--/", "http:x", "/\x7f"]
)
def test_a_malformed_redirect_gives_a_message(mock_hub, location):
    mock_hub.route("lab/moved", "config.json", lambda _: (302, {"Location": location}, b""))
    with pytest.raises(calc.InputError, match="Hub"):
        load_model("lab/moved")


@pytest.mark.parametrize(
    ("view", "fetched"),
    [
        ("tree/main/draft", "main/draft"),
        ("blob/main/draft/v2/config.json", "main/draft/v2"),
        ("blob/main/README.md", "main"),
        ("tree/refs/pr/3", "refs%2Fpr%2F3"),
        ("tree/refs%2Fpr%2F3/draft", "refs%2Fpr%2F3/draft"),
        ("resolve/refs/pr/3/config.json?download=true", "refs%2Fpr%2F3"),
        ("commit/0a1b2c3", "0a1b2c3"),
    ],
)
def test_a_url_gives_the_config_of_its_revision_and_folder(mock_hub, view, fetched):
    mock_hub.add("lab/small", LLAMA)
    fetch_config(Repo("lab/small"))
    own = LLAMA if fetched == "main" else LLAMA | {"vocab_size": 77}
    mock_hub.routes["GET", f"/lab/small/resolve/{fetched}/config.json"] = lambda _: (200, {}, json.dumps(own).encode())
    assert fetch_config(parse_repo(f"{PAGE}/{view}"))[0] == own


def test_a_folder_is_not_taken_for_the_preset_or_the_checkpoint_above_it(mock_hub):
    mock_hub.add("openai-community/gpt2", LLAMA, "draft/config.json")
    url = "https://huggingface.co/openai-community/gpt2/tree/main/draft"
    assert (load_model(url).name, load_model(url).config) == ("openai-community/gpt2/draft", LLAMA)
    assert "model_name_or_path: openai-community/gpt2\n" not in export("trl", calc.Scenario(model=url)).text


def test_a_folder_stays_inside_its_repository():
    assert parse_repo(f"{PAGE}/tree/main/%2E%2E/%2E%2E/other") is None
