"""Files are read together only where they describe one run."""

import pytest

import calc
from calc.ui.state import imports
from calc.ui.state.workspace import Workspace
from tests.configs.helpers import read_text, sample

LORA = "base_model: gpt2\nadapter: lora\nload_in_8bit: true\nlora_r: 32\nsequence_len: 256"
FULL = "base_model: gpt2\nsequence_len: 512\nmicro_batch_size: 2\nflash_attention: true"
ZERO2 = '{"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}}'
ZERO3 = '{"zero_optimization": {"stage": 3}}'


@pytest.mark.parametrize(
    "texts",
    [
        (LORA, FULL),
        (LORA, ZERO3, sample("llamafactory.yaml")),
        (LORA, "trl sft --model_name_or_path gpt2"),
        (LORA, "model: gpt2\nmicro_batch: 2"),
        (LORA, "finetuning_type: full\ncutoff_len: 64\nbf16: true\nper_device_train_batch_size: 1"),
        (FULL, ZERO2, ZERO3),
    ],
)
def test_two_runs_are_refused(texts):
    with pytest.raises(calc.InputError, match=rf"and file{len(texts)} are each .* Give one of them"):
        read_text(*texts)


@pytest.mark.parametrize("companion", [ZERO3, "per_device_train_batch_size: 3", "model: qwen3-0.6b\ngpu: l4"])
def test_a_part_of_a_run_joins_it(companion):
    assert read_text(LORA, companion).scenario["lora_rank"] == 32


class Page:
    def __init__(self):
        self.workspace = Workspace()
        self.view = self.workspace.view_of("training")

    def upload(self, **files):
        imports.upload(self.workspace, self.view, {name: text.encode() for name, text in files.items()})
        assert self.view.files.error is None
        return self.view.given


def test_a_second_run_replaces_the_first_with_its_companions_until_it_is_removed():
    page = Page()
    page.upload(lora=LORA)
    first = dict(page.upload(zero=ZERO3))
    assert (first["method"], first["sharding"]) == ("lora", "zero3")
    assert page.upload(full=FULL) == Page().upload(full=FULL)
    imports.remove(page.view, "full")
    assert page.view.given == first


def test_a_companion_stays_where_the_second_run_names_it_and_gives_way_to_one_of_its_kind():
    page = Page()
    page.upload(lora=LORA, zero2=ZERO2)
    assert page.upload(full=f"{FULL}\ndeepspeed: zero2")["offload"] == "optimizer"
    assert page.upload(zero3=ZERO3).get("offload", "none") == "none"


def test_pasted_text_and_uploads_replace_each_other_and_the_text_is_kept():
    page = Page()
    imports.paste(page.workspace, page.view, LORA)
    assert page.upload(full=FULL).get("method", "full") == "full"
    assert page.view.files.pasted == LORA
    imports.paste(page.workspace, page.view, LORA + "\n")
    assert page.view.given["method"] == "lora" and page.view.files.replaced == {"full": "pasted text"}


def test_the_first_jobs_memory_limit_does_not_follow():
    page = Page()
    assert page.upload(job="#SBATCH --mem=8G\ntrl sft --model_name_or_path gpt2")["host_ram_gib"] == 8
    assert "host_ram_gib" not in page.upload(full=FULL)
