"""Posts the size table in the model's discussions on the Hub."""

import json
import re

from calc.access import current_access
from calc.errors import InputError, UnavailableError
from calc.models.hub import TIMEOUT_SECONDS, Repo, asker_token, client_until, fetch_url, headers_with, request_deadline

TITLE = "Model memory requirements"  # matched in any case, so it also finds the posts of accelerate's calculator
_MOST_PAGES = 20


def _api(repo: Repo) -> str:
    from huggingface_hub import constants

    return f"{constants.ENDPOINT}/api/models/{repo.id}/discussions"


def _link(repo: Repo, number: int) -> str:
    from huggingface_hub import constants

    return f"{constants.ENDPOINT}/{repo.id}/discussions/{number}"


def existing_post(repo: Repo) -> str | None:
    """The address of a discussion that already has such a table, open or closed."""
    for page in range(_MOST_PAGES):
        content = fetch_url(repo, f"{_api(repo)}?p={page}&type=discussion").content
        try:
            listed = json.loads(content)
            for discussion in listed["discussions"]:
                if TITLE.lower() in discussion["title"].lower():
                    return _link(repo, int(discussion["num"]))
            if not listed["discussions"] or listed["start"] + len(listed["discussions"]) >= listed["count"]:
                return None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise UnavailableError(f"The Hub's list of the discussions of {repo.id} can't be read.") from None
    raise UnavailableError(f"{repo.id} has too many discussions to look through. Post the text there yourself.")


def can_post() -> bool:
    """A host may lend its token for reading, but never for posting in its name."""
    access = current_access()
    return bool((access.token or "").strip() or (access.owner and asker_token()))


def publish(repo: Repo, text: str) -> str:
    """Opens the discussion as the asker, and gives its address. Never retried: a lost reply may have been a post."""
    from huggingface_hub.errors import OfflineModeIsEnabled
    from huggingface_hub.utils import httpx

    if not can_post():
        raise InputError("Posting needs your own Hub token, with permission to write to discussions.")
    if earlier := existing_post(repo):
        raise InputError(f"A post is already there: {earlier}")
    headers = headers_with(asker_token())
    body = {"title": TITLE, "description": text, "pullRequest": False}
    try:
        # HfApi.create_discussion sets no time limit, and follows redirects with the token.
        with client_until(request_deadline()) as client:
            reply = client.post(_api(repo), json=body, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=False)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, OfflineModeIsEnabled):
        raise UnavailableError(
            "The Hub did not answer. Look at the model's discussions before you try again."
        ) from None
    if reply.status_code in (401, 403):
        raise InputError(
            "The Hub refused the post. The token must be able to write, and the model must allow discussions."
        )
    number = re.search(r'"num":\s*(\d{1,9})', reply.text) if reply.is_success else None
    if not number:
        raise UnavailableError(f"The Hub answered with status {reply.status_code}, and did not confirm the post.")
    return _link(repo, int(number[1]))
