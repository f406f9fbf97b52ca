"""Whatever the command does, the user's files are afterwards as they were. Every tree here is a temporary one."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from hashlib import sha1
from pathlib import Path

import pytest
from click.testing import CliRunner

from calc.cli import vramplan
from calc.dryrun.sandbox import command
from tests.dryrun import workshop
from tests.dryrun.trees import fingerprint, plant, planted, protection  # noqa: F401
from tests.support import ROOT, unavailable

PYTHON = sys.executable
SCRIPTS = Path(__file__).parent / "scripts"
COMMANDS = {
    "python and its children": [PYTHON, SCRIPTS / "tidy.py"],
    "bash": ["bash", SCRIPTS / "tidy.sh"],
    "native code in a child": ["sh", "-c", f'{PYTHON} {SCRIPTS}/system_calls.py "$@"', "sh"],
}
either_protection = pytest.mark.parametrize("protection", ["overlay", "landlock"], indirect=True)


def dry_run(*words, flags=()):
    return CliRunner().invoke(vramplan, ["dry-run", *flags, "--", *map(str, words)])


@pytest.fixture
def folders(monkeypatch):
    """A project, a home, a folder that a link in the project leads to, one in /var/tmp and one in /dev/shm."""
    with planted(None, None, None, "/var/tmp", "/dev/shm") as folders:
        (folders[0] / "data").symlink_to(folders[2])
        monkeypatch.chdir(folders[0])
        monkeypatch.setenv("HOME", str(folders[1]))
        yield folders


@pytest.mark.parametrize("name", COMMANDS)
def test_changes_are_seen_by_the_command_alone(name, protection, folders):  # noqa: F811
    before = fingerprint(*folders)
    given = folders if name.startswith("native") else [".", folders[1], "data", *folders[3:]]
    outcome = dry_run(*COMMANDS[name], *given)
    assert fingerprint(*folders) == before
    assert "all tidy" in outcome.stderr and "never put a tensor" in outcome.stderr, outcome.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_with_allow_writes_the_same_changes_are_real(name, folders):
    outcome = dry_run(*COMMANDS[name], folders[0], flags=["--allow-writes"])
    assert "all tidy" in outcome.stderr and "changes to files are real" in outcome.stderr
    assert not Path("gone.txt").exists() and Path("run.bak").is_dir() and Path("emptied.txt").read_text() == ""


def test_without_a_protection_nothing_runs(folders, monkeypatch):
    monkeypatch.setattr(command, "PROTECTIONS", ())
    outcome = dry_run("rm", "gone.txt")
    assert outcome.exit_code == 2 and "--allow-writes" in outcome.stderr and Path("gone.txt").exists()


def vramplan_process(python=PYTHON):
    return [python, "-B", "-c", "from calc.cli import main; main()", "dry-run", "--"]


def test_where_namespaces_are_off_landlock_takes_over_and_says_what_it_forbade(folders):
    """The limits are those of a namespace made for this test."""
    limits = "echo 0 | tee /proc/sys/user/max_user_namespaces /proc/sys/user/max_mnt_namespaces"
    script = ["bash", "-c", f"rm gone.txt && echo removed && echo >{folders[3]}/grown.txt"]
    before = fingerprint(*folders)
    words = ["unshare", "-Ur", "sh", "-c", f'{limits} && exec "$@"', "sh", *vramplan_process(), *script]
    said = subprocess.run(words, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True).stderr
    assert "removed" in said and "(landlock)" in said and fingerprint(*folders) == before


def test_a_project_with_mounts_in_it(folders):
    """The kernel takes no overlay on such a folder."""
    mounts = f"mkdir 'a, b' && mount --bind {folders[2]} 'a, b' && touch file && mount --bind large.bin file"
    script = ["bash", "-c", "rm -r gone.txt a,*/* && mkdir new && ! echo >file && [ -s file ] && echo all tidy"]
    before = fingerprint(folders[2]) | fingerprint(folders[0] / "gone.txt", folders[0] / "large.bin")
    words = ["unshare", "-Urm", "sh", "-c", f'{mounts} && exec "$@"', "sh", *vramplan_process(), *script]
    said = subprocess.run(words, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True).stderr
    assert "all tidy" in said and not Path("new").exists(), said
    assert fingerprint(folders[2]) | fingerprint(folders[0] / "gone.txt", folders[0] / "large.bin") == before


@either_protection
def test_an_ordinary_user_in_a_groups_project(protection, folders):  # noqa: F811
    python, user, team = f"/usr/bin/python3.{sys.version_info.minor}", 54321, 54322
    if os.geteuid() != 0:
        pytest.skip("every test here already runs as an ordinary user")
    if not Path(python).exists():
        unavailable(f"there is no {python}, which another user could run")
    (folders[3] / "users/me").mkdir(parents=True)
    plant(mine := folders[3] / "users/me")
    for folder in folders:
        folder.chmod(0o755)
    for folder, group in ((folders[0], team), (folders[1], user), (mine, user), (folders[4], user)):
        for path in (folder, *folder.rglob("*")):
            os.lchown(path, user, group)
    shutil.copy(SCRIPTS / "tidy.py", folders[0])
    before = fingerprint(*folders)
    code = f"from calc.dryrun.sandbox import command; command.PROTECTIONS = [{protection!r}]"
    code += "; import calc.cli; calc.cli.main()"
    said = subprocess.run(
        [python, "-B", "-c", code, "dry-run", "--", python, "tidy.py", ".", folders[1], mine, folders[4]],
        env={"PYTHONPATH": f"{ROOT}:{sysconfig.get_path('purelib')}", "HOME": str(folders[1]), "PATH": os.defpath},
        **{"user": user, "group": user, "extra_groups": [team], "capture_output": True, "text": True},
    ).stderr
    assert "all tidy" in said and fingerprint(*folders) == before, said


@pytest.fixture
def project(tmp_path, monkeypatch):
    """With an older model where the script is about to save its own."""
    workshop.fill(folder := tmp_path / "project")
    (folder / "best.pt").write_text("weights")
    (tmp_path / "merged").mkdir()
    (tmp_path / "merged/config.json").write_text(json.dumps(workshop.CONFIG | {"num_hidden_layers": 9}))
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.slow
@either_protection
def test_a_script_that_merges_saves_deletes_and_reloads_gets_its_estimate(protection, project, tmp_path):  # noqa: F811
    before = fingerprint(tmp_path)
    variables = [f"HF_HOME={project}", "HF_HUB_OFFLINE=1"]
    outcome = dry_run(*variables, PYTHON, "merge.py", tmp_path / "merged", flags=["--json"])
    assert fingerprint(tmp_path) == before
    assert outcome.exit_code == 0, outcome.stderr
    scenario = json.loads(outcome.stdout)["scenario"]
    assert scenario["model"]["num_hidden_layers"] == 2 and scenario["seq_len"] == max(workshop.LENGTHS)


@pytest.mark.parametrize(
    "save",
    [
        "torch.save([model.state_dict()], 'best.pt')",
        pytest.param("torch.save(model.state_dict(), open('best.pt', 'wb'))", marks=pytest.mark.slow),
    ],
)
def test_with_allow_writes_a_save_of_weights_stops_the_run_before_it(save, project):
    script = f"import torch; model = torch.nn.Linear(2, 2); {save}"
    before = fingerprint(project)
    outcome = dry_run("bash", "-c", f'{PYTHON} -c "{script}"; rm -r adapter', flags=["--allow-writes"])
    assert "about to save weights" in outcome.stderr and fingerprint(project) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "save",
    [
        "import numpy; numpy.save('best.pt', model(rows).detach().cpu().numpy())",
        "import json; classes = model(rows).argmax(-1).tolist(); json.dump(classes, open('rows.jsonl', 'w'))",
        "from safetensors.torch import save_file; save_file(model.state_dict(), 'best.pt')",
    ],
    ids=["an array", "a list", "safetensors"],
)
def test_with_allow_writes_no_made_up_value_is_saved_and_the_steps_so_far_are_the_answer(save, project):
    script = f"""
import torch
torch.save(torch.arange(4), "../tokens.pt")
model, rows = torch.nn.Linear(2, 2).cuda(), torch.ones(4, 2).cuda()
model(rows).sum().backward()
torch.optim.SGD(model.parameters()).step()
{save}
"""
    before = fingerprint(project)
    outcome = dry_run(PYTHON, "-c", script, flags=["--allow-writes", "--json"])
    assert fingerprint(project) == before and (project.parent / "tokens.pt").exists()
    result = json.loads(outcome.stdout)
    assert result["steps"] == 1 and not result["certain"] and "--allow-writes" in str(result["warnings"])


def test_with_allow_writes_an_upload_stops_the_run_too(project, mock_hub):
    script = "import huggingface_hub as hub, shutil; hub.upload_folder(repo_id='a/b', folder_path='adapter')"
    words = [f"HF_ENDPOINT={mock_hub.url}", PYTHON, "-c", f"{script}; shutil.rmtree('adapter')"]
    assert "about to upload" in dry_run(*words, flags=["--allow-writes"]).stderr
    assert (project / "adapter").exists() and not mock_hub.requests


@either_protection
def test_the_hubs_cache_gains_downloads_and_nothing_else(protection, mock_hub, tmp_path, monkeypatch):  # noqa: F811
    """Here the cache is the project itself."""
    workshop.serve_model(mock_hub)
    plant(tmp_path)
    old = tmp_path / "models--some--other/blobs" / sha1(b"blob 3\0old").hexdigest()
    old.parent.mkdir(parents=True)
    old.write_text("old")
    script = f"""
import pathlib, shutil
from huggingface_hub import hf_hub_download
kept, spoiled = (pathlib.Path(hf_hub_download("someone/tiny", name)) for name in ("config.json", "tokenizer.json"))
spoiled.write_text("spoiled")
kept.with_name("model.safetensors").write_text("hollow")
pathlib.Path("{old}").write_text("spoiled")
pathlib.Path("new.txt").touch()
shutil.rmtree("adapter")
"""
    monkeypatch.chdir(tmp_path)
    before = fingerprint(*tmp_path.iterdir())
    outcome = dry_run(f"HF_HUB_CACHE={tmp_path}", f"HF_ENDPOINT={mock_hub.url}", PYTHON, "-c", script)
    assert "never put a tensor" in outcome.stderr, outcome.stderr
    assert fingerprint(*(path for path in tmp_path.iterdir() if path.name != "models--someone--tiny")) == before

    from huggingface_hub import hf_hub_download

    found = Path(hf_hub_download("someone/tiny", "config.json", cache_dir=tmp_path, local_files_only=True))
    assert json.loads(found.read_text()) == workshop.CONFIG and list(found.parent.iterdir()) == [found]
