import pytest

import calc
from calc import InputError
from calc.access import Access, acting_as
from calc.models.hub import Repo
from calc.report.size import post_text
from calc.sizing.sharing import existing_post, publish
from tests.serving.discussions import add_discussions

REPO = Repo("acme/tiny")
API = "/api/models/acme/tiny/discussions"


def visitor(token=None, machine_token=False):
    return acting_as(Access(owner=False, machine_token=machine_token, token=token))


def test_the_post_is_the_table_and_is_made_once(mock_hub):
    posts, text = add_discussions(mock_hub, REPO.id, ["A question"]), post_text(calc.size("gpt2"))
    assert "| fp32 | 147.24 MiB | 474.70 MiB |" in text
    assert existing_post(REPO) is None
    with visitor("hf_writer"):
        assert publish(REPO, text) == existing_post(REPO) == f"{mock_hub.url}/acme/tiny/discussions/2"
        with pytest.raises(InputError, match="already there"):
            publish(REPO, text)
    assert [post.get("description") for post in posts] == [None, text]


def test_the_request_is_the_one_that_huggingface_hub_makes(mock_hub):
    from huggingface_hub import HfApi

    posts = add_discussions(mock_hub, REPO.id)
    with visitor("hf_writer"):
        publish(REPO, "text")
    api = HfApi(endpoint=mock_hub.url, token="hf_writer")
    api.get_discussion_details = lambda **_: None
    api.create_discussion(REPO.id, posts[0]["title"], description="text")
    assert posts[0] == posts[1]


def test_the_calculators_post_on_a_later_page_counts(mock_hub):
    add_discussions(mock_hub, REPO.id, ["Other"] * 60 + ["[AUTOMATED] Model Memory Requirements"])
    assert existing_post(REPO).endswith("/discussions/61")


def test_a_token_that_the_host_lends_never_posts(mock_hub, monkeypatch):
    posts = add_discussions(mock_hub, REPO.id)
    monkeypatch.setenv("HF_TOKEN", "hf_writer")
    with visitor(machine_token=True), pytest.raises(InputError, match="your own Hub token"):
        publish(REPO, "text")
    assert not posts and not mock_hub.requests


def test_a_read_token_is_told_so(mock_hub):
    add_discussions(mock_hub, REPO.id)
    with visitor("hf_reader"), pytest.raises(InputError, match="must be able to write") as refusal:
        publish(REPO, "text")
    assert "hf_reader" not in str(refusal.value)


@pytest.mark.parametrize("status", [307, 429, 500])
def test_a_failed_post_is_not_repeated(mock_hub, status):
    add_discussions(mock_hub, REPO.id)
    mock_hub.routes["POST", API] = lambda _: (status, {"Location": API}, b"")
    with visitor("hf_writer"), pytest.raises(InputError, match=f"status {status}"):
        publish(REPO, "text")
    assert [method for method, _, _ in mock_hub.requests].count("POST") == 1
