"""What the readers can't follow is a doubt that a flag settles, and what can't touch a value leaves it firm."""

import pytest

from calc.configs.reading import open_content, read_documents
from calc.errors import InputError
from tests.configs.helpers import picked, read_text

RUN = "python train.py --model_name_or_path gpt2 --block_size 64 --per_device_train_batch_size"
TRL = "import trl\nfrom trl import SFTConfig, SFTTrainer\nc = SFTConfig(per_device_train_batch_size=2, max_length=64)\n"
LOAD = "import torch\nMAX_LEN = 64\nnet = AutoModelForCausalLM.from_pretrained('gpt2')\n"
LOOP = LOAD + "DataLoader(rows, batch_size=2)\n"
TRAIN = "\nSFTTrainer('gpt2', args=c).train()"
AXOLOTL = "base_model: gpt2\nfsdp_config: {auto_wrap_policy: TRANSFORMER_BASED_WRAP"


def read_files(files, **flags):
    return read_documents([open_content(text, name) for name, text in files.items()], flags)


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (f"B=1\n((B *= 2))\n{RUN} $B", {"micro_batch": 2}),
        (f"B=1\nsource site.sh\n{RUN} $B", {"micro_batch": 2}),
        (f"B=1\nnvidia-smi | grep -q A100 && B=8\n{RUN} $B", {"micro_batch": 2}),
        (f"{RUN} 2 --optim $(cat choice)", {"optimizer": "sgd"}),
        (f"export CUDA_VISIBLE_DEVICES=$(free_gpus)\naccelerate launch {RUN[7:]} 2", {"gpus": 2}),
        (f"accelerate launch --mixed_precision $(pick) {RUN[7:]} 2", {"autocast": "bf16"}),
        ("export OLLAMA_CONTEXT_LENGTH=$(cat n)\nollama run llama3.2:1b", {"context": 512}),
        (
            "#!/bin/sh\ncat > a.yml <<E\nbase_model: gpt2\nsequence_len: $(cat n)\nE\naxolotl train a.yml",
            {"seq_len": 9},
        ),
        (TRL + "for n in sizes():\n    c.per_device_train_batch_size = n" + TRAIN, {"micro_batch": 2}),
        (TRL + "SFTTrainer('gpt2', args=c, peft_config=adapters()).train()", {"method": "lora"}),
        (LOAD + "if big():\n    net.gradient_checkpointing_enable()\nTrainingArguments()", {"checkpointing": True}),
        (LOAD + "n = 1\nwhile more():\n    DataLoader(rows, batch_size=n)\n    n *= 2", {"micro_batch": 2}),
        (LOOP + "torch.optim.SGD(p) if small() else torch.optim.AdamW(p)", {"optimizer": "sgd"}),
        (LOOP + "import lightning as L\nL.Trainer(max_epochs=1).fit(net)", {"gpus": 2}),
        (
            LOOP + "from pytorch_lightning import Trainer\nTrainer(devices=1, precision='16-mixed', strategy='fsdp')",
            {"autocast": "fp16", "sharding": "fsdp1", "gpus": 2},
        ),
    ],
)
def test_an_unknown_value_is_a_doubt_until_a_flag_states_it(text, answer):
    doubts = read_text(text).scenario["unmodelled"]
    assert doubts and set(doubts) <= {f"computed_{field}" for field in answer}
    assert "unmodelled" not in read_text(text, **answer).scenario


@pytest.mark.parametrize(
    "text",
    [
        TRL + "from helpers import tune\ntune(c)" + TRAIN,
        TRL + "SFTTrainer('gpt2', args=arguments()).train()",
        TRL + "SFTTrainer('gpt2', **everything()).train()",
        LOOP + "from composer import Trainer\nTrainer(model=net, device_train_microbatch_size=64).fit()",
        f"{RUN} 2 --do_train $EXTRA",
    ],
)
def test_arguments_that_are_never_seen_are_a_doubt(text):
    assert "computed_arguments" in read_text(text).scenario["unmodelled"]


@pytest.mark.parametrize(
    "text",
    [
        f'B=2\nsource ~/.bashrc\neval "$(conda shell.bash hook)"\n. .venv/bin/activate\n{RUN} $B',
        f'#!/bin/bash\nset -eu\nB=${{1:-2}}\nwhile [[ $# -gt 0 ]]; do B=$2; shift 2; done\ncd x && {RUN} $B "$@"',
        f"#!/bin/sh\nB=2\nfor seed in $(seq 3); do {RUN} $B --seed $seed; done",
        TRL + "import wandb\nwandb.init(config=vars(c))\nlogger.info(c)\nSFTConfig(max_length=9)" + TRAIN,
        TRL + "try:\n    t = SFTTrainer('gpt2', args=c)\n    t.train()\nexcept KeyboardInterrupt:\n    pass",
        TRL + "class Mine(SFTTrainer):\n    def __init__(self, *given, **named):\n"
        "        super().__init__(*given, **named)\nMine('gpt2', args=c).train()",
        LOOP + "import lightning as L\nL.Trainer(devices=1, max_epochs=3).fit(net)",
    ],
)
def test_what_cannot_touch_a_value_leaves_it_firm(text):
    expected = {"micro_batch": 2, "seq_len": 64, "unmodelled": None}
    assert picked(read_text(text), expected) == expected


def test_a_script_of_endless_trainers_is_refused_and_endless_subclasses_are_read():
    with pytest.raises(InputError, match="too many steps"):
        read_text(TRL + TRAIN * 2500)
    classes = "".join(f"class A{n + 1}(A{n}, A{n}): pass\n" for n in range(60))
    assert read_text(f"{TRL}class A0: pass\n{classes}A60().x{TRAIN}").scenario["micro_batch"] == 2


def test_adapters_that_no_trainer_gets_are_not_trained():
    text = TRL + "USE = False\nlora = LoraConfig()\nSFTTrainer('gpt2', args=c, peft_config=lora if USE else None)"
    assert read_text(text).scenario["method"] == "full"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("export N=3\npython t.py --rows 2", {"micro_batch": 6, "unmodelled": None}),
        ("N=3\npython t.py --rows 2", {"micro_batch": 2, "unmodelled": None}),
        ("N=$(nproc) python t.py", {"unmodelled": ["computed_micro_batch"]}),
        ("python t.py --rows $(nproc)", {"unmodelled": ["computed_micro_batch"]}),
    ],
)
def test_a_script_gets_its_commands_flags_and_environment(command, expected):
    script = LOAD + "import os\np = ArgumentParser()\np.add_argument('--rows', type=int, default=1)\n"
    script += "TrainingArguments(per_device_train_batch_size=p.parse_args().rows * int(os.getenv('N', '1')))"
    assert picked(read_files({"go.sh": command, "t.py": script}), expected) == expected


def test_a_flag_that_the_script_overwrites_is_a_doubt():
    script = (
        "from trl import *\nc, = TrlParser((SFTConfig,)).parse_args_and_config()\nc.per_device_train_batch_size = 9"
    )
    reading = read_files({"go.sh": f"{RUN} 2", "train.py": script + TRAIN})
    assert reading.scenario["unmodelled"] == ["computed_micro_batch"]


def test_a_config_that_the_script_edits_is_not_read_as_it_was():
    command = "sed -i s/1/64/ a.yml\naxolotl train a.yml"
    reading = read_files({"go.sh": command, "a.yml": "base_model: gpt2\nmicro_batch_size: 1"})
    assert "unread_file" in reading.scenario["unmodelled"]


@pytest.mark.parametrize(
    ("rest", "sharding"),
    [
        ("}", "fsdp2"),
        ("}\nfsdp_version: 1", "fsdp1"),
        ("}\nfsdp: [full_shard]", "fsdp1"),
        (", sharding_strategy: 1}", "fsdp1"),
    ],
)
def test_axolotl_runs_fsdp2_unless_the_file_is_for_an_older_release(rest, sharding):
    reading = read_text(AXOLOTL + rest, gpus=2)
    assert reading.scenario["sharding"] == sharding
    assert any("removed FSDP1" in warning for warning in reading.warnings) == (sharding == "fsdp1")
