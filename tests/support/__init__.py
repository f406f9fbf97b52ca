import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def unavailable(reason):
    """Skip, saying why. CI has everything, so there it is a failure."""
    (pytest.fail if os.environ.get("VRAMPLAN_REQUIRE_ALL_TESTS") else pytest.skip)(reason)


def need_hub():
    from calc.errors import InputError
    from calc.models.hub import Repo, fetch_file

    try:
        fetch_file(Repo("openai-community/gpt2"), "config.json")
    except InputError as error:
        unavailable(f"the Hugging Face Hub is out of reach: {error}")
