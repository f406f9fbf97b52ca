"""Reads small files from the configured Hugging Face Hub.

Not through `hf_hub_download`: it keeps private files in a folder that every visitor shares, and serves them from
there when the Hub is out of reach.
"""

import json
import math
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from calc.access import current_access
from calc.errors import InputError, UnavailableError, quoted
from calc.store import MemoryCache, digest, read_cached, write_cached

TIMEOUT_SECONDS = 10
RETRY_SECONDS = (0.5, 1.5)
FRESH_SECONDS = 600
MAX_FILE_BYTES = 2**20
_MAX_REDIRECTS = 4
_LONGEST_WAIT_SECONDS = 3  # A person is waiting, so a longer rate limit is reported at once.
_LONGEST_LIMIT_SECONDS = 3600
_MOST_IDLE_CLIENTS = 8
_VIEWS = ("tree", "blob", "resolve", "raw", "blame", "commit", "commits")
_PART = r"\w(?:[\w.-]{0,94}\w)?"
_REPO = re.compile(rf"{_PART}(?:/{_PART})?", re.ASCII)
_HUB_URL = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/(.*)", re.IGNORECASE | re.DOTALL)
_TOO_SLOW = "The Hub is answering too slowly. Try again, or use a config.json."

_idle_clients: list[Any] = []  # they keep their connections open for the next request
_limited_until: MemoryCache[float] = MemoryCache(1024, _LONGEST_LIMIT_SECONDS)


class NotOnHubError(InputError):
    """The repository, revision or file does not exist, as far as this asker can see."""


class GatedError(InputError):
    pass


class RateLimitedError(UnavailableError):
    pass


class Repo(NamedTuple):
    id: str
    revision: str = "main"
    folder: str = ""  # where the model's files are, if not at the top

    @property
    def name(self) -> str:
        return f"{self.id}/{self.folder}" if self.folder else self.id


class Fetched(NamedTuple):
    content: bytes
    private: bool  # it took a token, so it stays off the disk and out of shared caches


def parse_repo(text: str) -> Repo | None:
    """The repository that an id or a Hub URL names. None if it is neither."""
    url = _HUB_URL.fullmatch(text)
    repo = _repo_at([unquote(part) for part in re.split(r"[?#]", url[1])[0].split("/") if part]) if url else Repo(text)
    sound_revision = re.fullmatch(r"\w[\w./-]{0,99}", repo.revision, re.ASCII)
    sound_folder = re.fullmatch(r"(\w[\w ./+=@()-]{0,199})?", repo.folder)
    sound = _REPO.fullmatch(repo.id) and sound_revision and sound_folder and ".." not in repo.name + repo.revision
    return repo if sound else None


def _repo_at(parts: list[str]) -> Repo:
    """From a URL's path: the id, and then perhaps a view, a revision, folders and a file."""
    end = 1 if len(parts) > 2 and parts[1] in _VIEWS else 2
    repo_id, rest = "/".join(parts[:end]), parts[end + 1 :]
    if not rest or parts[end] not in _VIEWS:
        return Repo(repo_id)
    in_revision = 3 if rest[0] == "refs" else 1  # A revision such as refs/pr/3 has three parts.
    path = rest[in_revision:]
    names_file = parts[end] != "tree" or path[-1:] == ["config.json"]
    return Repo(repo_id, "/".join(rest[:in_revision]), "/".join(path[:-1] if names_file else path))


def preset_name(model: str) -> str:
    """What to look for among the presets, which stand only for the top of a repository's main branch."""
    repo = parse_repo(model)
    return repo.id if repo and repo == Repo(repo.id) else model


def asker_token() -> str | None:
    from huggingface_hub import get_token

    access = current_access()
    token = (access.token or "").strip() or (get_token() if access.machine_token else None)
    if token and not re.fullmatch(r"[!-~]{1,500}", token):
        raise InputError("The Hub token has characters that no token has. Paste it again.")
    return token


def fetch_file(repo: Repo, filename: str, *, first_bytes: int | None = None) -> Fetched:
    """A whole small file, or the start of a large one."""
    from huggingface_hub import hf_hub_url

    try:
        url = hf_hub_url(repo.id, filename, subfolder=repo.folder or None, revision=repo.revision)
    except ValueError:
        raise InputError(f"{quoted(repo.id)} is not a valid Hub id.") from None
    return fetch_url(repo, url, first_bytes=first_bytes)


def fetch_url(repo: Repo, url: str, *, first_bytes: int | None = None) -> Fetched:
    """Ask without a token first, which tells whether the reply is public. A token also has a rate limit of its own."""
    try:
        return Fetched(_with_retries(repo, url, None, first_bytes), private=False)
    except (NotOnHubError, GatedError, RateLimitedError):
        token = asker_token()
        if not token:
            raise
    return Fetched(_with_retries(repo, url, token, first_bytes), private=True)


def _with_retries(repo: Repo, url: str, token: str | None, first_bytes: int | None) -> bytes:
    from huggingface_hub.errors import OfflineModeIsEnabled
    from huggingface_hub.utils import httpx

    # The Hub counts requests for each token, and those for files apart from those to its API.
    quota = digest(urlsplit(url).netloc, "/resolve/" in url, token)
    wait = (_limited_until.get(quota) or 0) - time.monotonic()
    if wait > 0:
        raise _rate_limited(wait)
    deadline = request_deadline()
    for pause in (*RETRY_SECONDS, None):
        try:
            with client_until(deadline) as client:
                status, headers, content = _get(client, url, token, first_bytes, deadline)
        except (httpx.HTTPError, OfflineModeIsEnabled):
            if time.monotonic() >= deadline:
                raise UnavailableError(_TOO_SLOW) from None
            raise UnavailableError(
                f"The Hub can't be reached for {repo.id}. Check the connection, or use a preset or a config.json."
            ) from None
        except InputError:
            raise
        except (httpx.InvalidURL, ValueError):
            raise UnavailableError(
                "The Hub's address, or one that it pointed to, is malformed. Check HF_ENDPOINT, or use a config.json."
            ) from None
        if status < 300:
            return content
        wait = _seconds_to_reset(headers) if status == 429 else 0
        if wait > _LONGEST_WAIT_SECONDS or (wait and pause is None):
            _limited_until.put(quota, time.monotonic() + wait)
            raise _rate_limited(wait)
        if (status != 429 and status < 500) or pause is None:
            break
        time.sleep(max(pause, wait))
    raise _refusal(repo, url, status, headers.get("x-error-code", ""), with_token=token is not None)


def _seconds_to_reset(headers: Mapping[str, str]) -> int:
    """From `RateLimit: "api";r=0;t=55`, or from a mirror's `Retry-After`. Zero if neither says."""
    from huggingface_hub.utils import parse_ratelimit_headers

    with suppress(ValueError):
        limit = parse_ratelimit_headers(headers)
        seconds = limit.reset_in_seconds if limit else int(headers.get("retry-after", 0))
        return min(max(seconds, 0), _LONGEST_LIMIT_SECONDS)
    return 0


def _rate_limited(seconds: float) -> RateLimitedError:
    wait = f"Try again in {math.ceil(seconds)} s" if seconds else "Wait a minute"
    return RateLimitedError(f"The Hub is limiting requests. {wait}, or use a preset or a config.json.")


def request_deadline() -> float:
    return time.monotonic() + 3 * TIMEOUT_SECONDS


@contextmanager
def client_until(deadline: float) -> Iterator[Any]:
    """An HTTP client that nobody else has meanwhile, since it is closed at the deadline.

    httpx limits each read and not their sum, so only closing its connections ends a reply whose headers drip.
    """
    from huggingface_hub.utils import _http

    try:
        client = _idle_clients.pop()
    except IndexError:
        # What makes the client that `get_session` shares: it has the offline switch, or is the caller's own choice.
        client = _http._GLOBAL_CLIENT_FACTORY()
    timer = threading.Timer(deadline - time.monotonic(), client.close)
    timer.daemon = True
    timer.start()
    try:
        yield client
    finally:
        timer.cancel()
        timer.join()
        if client.is_closed or len(_idle_clients) >= _MOST_IDLE_CLIENTS:
            client.close()
        else:
            _idle_clients.append(client)


def headers_with(token: str | None) -> dict[str, str]:
    """Not `build_hf_headers`, which makes a request of its own for telemetry."""
    # A client serves one visitor after another, and would pass its cookies on.
    headers = {"User-Agent": "vramplan", "Accept-Encoding": "identity", "Cookie": ""}
    return headers | ({"Authorization": f"Bearer {token}"} if token else {})


def _get(
    client: Any, url: str, token: str | None, first_bytes: int | None, deadline: float
) -> tuple[int, Mapping[str, str], bytes]:
    hub = urlsplit(url)[:2]
    for _ in range(_MAX_REDIRECTS):
        headers = headers_with(token if urlsplit(url)[:2] == hub else None)
        if first_bytes:
            headers["Range"] = f"bytes=0-{first_bytes - 1}"
        if client.is_closed:
            raise UnavailableError(_TOO_SLOW)
        with client.stream("GET", url, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=False) as reply:
            if reply.has_redirect_location:
                url = urljoin(url, reply.headers["location"])
                if not _belongs_to_hub(url, hub):
                    raise UnavailableError("The Hub pointed to another host, which is not followed.")
                continue
            if not reply.is_success:
                return reply.status_code, reply.headers, b""
            content = bytearray()
            for chunk in reply.iter_bytes():
                content += chunk
                if first_bytes and len(content) >= first_bytes:
                    break
                if not first_bytes and len(content) > MAX_FILE_BYTES:
                    raise UnavailableError("The file on the Hub is larger than 1 MB, which no config is.")
                if time.monotonic() > deadline:
                    raise UnavailableError(_TOO_SLOW)
            return reply.status_code, reply.headers, bytes(content[:first_bytes])
    raise UnavailableError("The Hub redirected too many times. Try again, or use a config.json.")


def _belongs_to_hub(url: str, hub: tuple[str, ...]) -> bool:
    """The Hub itself, or the hosts that huggingface.co keeps its large files on."""
    target = urlsplit(url)
    is_hub_storage = target.scheme == "https" and (target.hostname or "").endswith((".hf.co", ".huggingface.co"))
    return target[:2] == hub or (hub[1] == "huggingface.co" and is_hub_storage)


def _refusal(repo: Repo, url: str, status: int, code: str, *, with_token: bool) -> InputError:
    if code == "GatedRepo":
        step = "Your token's account has not been granted access" if with_token else "Give a read token"
        return GatedError(
            f"{repo.id} is gated. {step}: accept its licence on the model's Hub page, or use a config.json."
        )
    if code == "RevisionNotFound":
        return NotOnHubError(f"{repo.id} has no revision {quoted(repo.revision)}. Check the URL.")
    if code == "EntryNotFound":
        return NotOnHubError(
            f"{repo.name} has no {url.rpartition('/')[2]}. For an adapter or a GGUF file, name the base model."
        )
    if status == 429:
        return _rate_limited(0)
    if status in (401, 403, 404):
        step = "that your token can read it" if with_token else "give a token if it is private"
        return NotOnHubError(f"{repo.id} was not found on the Hub. Check the spelling, and {step}.")
    return UnavailableError(f"The Hub answered with error {status}. Try again, or use a preset or a config.json.")


_recent: MemoryCache[tuple[Any, bool]] = MemoryCache(128, FRESH_SECONDS)


def fetch_config(repo: Repo) -> tuple[Any, bool]:
    """The parsed config.json, and whether it is private. A public one is kept for when the Hub is out of reach."""
    from huggingface_hub import constants

    access = current_access()
    place = digest("hub", constants.ENDPOINT, repo.name, repo.revision)
    asker = (place, digest(access.token, access.machine_token))
    return _recent.get(asker) or _recent.put(asker, _fresh_or_stored(repo, place))


def _fresh_or_stored(repo: Repo, place: str) -> tuple[Any, bool]:
    try:
        fetched = fetch_file(repo, "config.json")
        config = _parsed(repo, fetched.content)
    except UnavailableError:
        stored = read_cached(place)
        if not _describes_model(stored):
            raise
        return stored, False
    if not _describes_model(config):
        stored = read_cached(place)
        return (stored, False) if _describes_model(stored) else (config, fetched.private)
    if not fetched.private:
        write_cached(place, config)
    return config, fetched.private


def _parsed(repo: Repo, content: bytes) -> Any:
    """A proxy or a log-in page may answer in the Hub's place, with status 200."""
    step = "If a proxy answered in the Hub's place, check the connection; or use a preset or a config.json."
    try:
        config = json.loads(content)
    except (ValueError, RecursionError):
        raise UnavailableError(f"The config.json of {repo.name} is not valid JSON. {step}") from None
    if isinstance(config, dict) and "error" in config and not _describes_model(config):
        raise UnavailableError(f"An error message came in place of the config.json of {repo.name}. {step}")
    return config


def _describes_model(config: Any) -> bool:
    # timm's configs have the second key.
    return isinstance(config, dict) and ("model_type" in config or "architecture" in config)
