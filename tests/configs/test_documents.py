import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from calc.access import Access, acting_as
from calc.configs.documents import load_content, load_file
from calc.errors import InputError

DATA = {"zero": {"stage": 3, "bucket": 5e8, "device": "cpu", "on": True}, "note": "é // kept # too", "none": None}


def data(content):
    return load_content(content, "run.yaml").data


@pytest.mark.parametrize("dump", [json.dumps, lambda value: yaml.safe_dump(value, allow_unicode=True)])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_encodings_and_line_ends_make_no_difference(dump, newline, encoding):
    assert data(dump(DATA).replace("\n", newline).encode(encoding)) == DATA


@pytest.mark.parametrize(
    "text",
    [
        '// top\n{"a": {"b": true, /* in */ "c": 5e8,}, # end\n}',
        "{'a': {'b': True, 'c': 500000000}}",
        '{\n\t"a": {\n"b": True,\n"c": 5e8,\nc: 5e8, // again\n}\n}',
        "{\n a: {\n  b: true,\n  c: 5e8\n }\n}",
        "{\u201ca\u201d:\xa0{\u201cb\u201d: true, \u201cc\u201d: 5E+8}}",
        "```yaml\na:\n  b: yes\n  c: 5e8\n```\n",
        "a:\n\tb: TRUE\n\tc: 5.0e8\n",
        "---\na: !!python/object:some.Class\n  b: on\n  c: 0500000000\n---\n",
        "a:\n  <<: {b: true, c: 1}\n  c: 5e8\n",
    ],
)
def test_relaxed_spellings_give_the_clean_data(text):
    assert data(text) == {"a": {"b": True, "c": 5e8}}


def test_text_between_quotes_is_never_taken_for_a_comment_or_a_word():
    kept = {"a": "True, ] // /* # 'b' \u201cc\u201d \\ \" \U0001f600", "limit": [0.0, float("inf"), -1e-05]}
    assert data(json.dumps(kept)) == data(json.dumps(kept, ensure_ascii=False, indent="\t")) == kept


def test_what_yaml_would_misread_stays_text():
    assert data("engine_version: 0.10\nstart: 2027-01-04\nat: 1:30\nno: '8'") == {
        "engine_version": "0.10",
        "start": "2027-01-04",
        "at": "1:30",
        "no": "8",
    }


def test_a_set_or_an_unquoted_placeholder_is_still_yaml():
    assert data("format: {instruction}\ntags: {a, b}") == {
        "format": {"instruction": None},
        "tags": {"a": None, "b": None},
    }


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(70))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b" " * (2**20 + 1), "larger than 1 MB", id="large"),
        pytest.param("[" * 65 + "]" * 65, "deeper than 64", id="deep"),
        pytest.param("[" * 500_000, "deeper than 64", id="unclosed"),
        pytest.param("a: " + "[" * 500_000, "deeper than 64", id="deep-yaml"),
        pytest.param(DEEP_ALIASES, "deeper than 64", id="deep-aliases"),
        pytest.param(BOMB, "aliases", id="bomb"),
        ("a: &a [*a]", "alias at line 1"),
        ("a: 1\na: 2", "'a' twice"),
        ('{"a": 1, "a": 2}', "'a' twice"),
        ("{a: 4, 096}", "no colon after 'a', at line 1"),
        ('{"a": 1\n"b": 2}', "not valid JSON at line 2. Look for a missing comma"),
        ("a:\n    b: 1\n\tc: 2", "Line 3 is indented with a tab, and others with spaces"),
        pytest.param('["a", ' * 100_000, "deeper than 64", id="deep-json"),
        pytest.param('{"a": ' + "1" * 5000 + "}", "too many digits", id="long-number"),
        ('{"a": [4}', "not valid JSON at line 1"),
        ("a: 1\n---\nb: 2", "several YAML documents"),
        ("a: 1\n b: 2", "line 2"),
        (b"PK\x03\x04\x00\x00\x08", "not a text file"),
    ],
)
def test_refusals_name_the_file_and_the_cause(content, cause):
    with pytest.raises(InputError, match=f"run.yaml .*{cause}"):
        data(content)


def test_64_levels_are_read():
    assert json.dumps(data("[" * 64 + "]" * 64)) == "[" * 64 + "]" * 64


def test_a_syntax_error_does_not_repeat_the_line():
    with pytest.raises(InputError) as refusal:
        data("hub_token: hf_secretsecret: x")
    assert "hf_secret" not in str(refusal.value)


def test_only_the_owner_reads_a_path(tmp_path):
    (tmp_path / "a.yaml").write_text("a: 1")
    assert load_file(tmp_path / "a.yaml").data == {"a": 1}
    with acting_as(Access(owner=False)), pytest.raises(InputError, match="no local paths"):
        load_file(tmp_path / "a.yaml")
    with pytest.raises(InputError, match="can't be read"):
        load_file(tmp_path)


@given(st.binary(max_size=60) | st.text("{}[]:,'\"#/*&!|>-<\\ \n\ta1e.", max_size=40))
def test_any_content_gives_plain_data_or_a_refusal(content):
    try:
        loaded = data(content)
    except InputError as error:
        assert "run.yaml" in str(error)
    else:
        assert json.dumps(loaded)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("é", "cp1252"), ("£", "utf-8"), ("Müller 5 €", "cp1252"), ("搜索", "utf-8"), ("搜索", "utf-16")],
)
def test_a_short_file_is_not_taken_for_another_encoding(name, encoding):
    assert data(f"team: {name}\n".encode(encoding)) == {"team": name}
