"""No weights come down, and nothing is pushed or logged."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from ...card.replacing import nothing, wrap
from .channel import FOLDER, SETTINGS, refuse
from .patching import Patch, inert

TRACKERS = (
    *("wandb", "weave", "mlflow", "comet_ml", "neptune", "clearml", "swanlab", "trackio", "aim", "dvclive"),
    *("dagshub", "codecarbon", "tensorboardX", "torch.utils.tensorboard"),
)
WEIGHTS = (
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".onnx_data", ".ot"),
    *(".tflite", ".nemo", ".npz", ".distcp", ".mlmodel", ".keras"),
)
_TORCHS_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt")
HOLLOW_KEY = "vramplan_hollow"  # Under this key, a safetensors file's metadata holds the shapes that it stands for.
UNREAD_FOLDER = "unread"
_snapshot_folders: dict[Path, tuple[str, dict[str, Any]]] = {}  # each with its repository, and how it was asked for
_HUB_UPLOADS = ("create_commit", "upload_file", "upload_folder", "upload_large_folder")
_HUB_WRITES = (
    *("create_repo", "create_branch", "create_tag", "preupload_lfs_files"),
    *("delete_repo", "delete_file", "delete_folder", "update_repo_settings"),
)


def refuse_weights(name: object) -> NoReturn:
    refuse(f"The script fetches {name} itself, and a dry run fetches no weights. Load them with from_pretrained.")


def _stand_in(repo_id: str, name: str, options: dict[str, Any]) -> str:
    """A file of shapes, if the Hub tells them. Otherwise an empty one, which unread.py knows by its folder."""
    # With --allow-writes the script might copy the stand-in over a real file.
    if SETTINGS["allow_writes"] or "torch" not in sys.modules or not name.endswith(_TORCHS_WEIGHTS):
        refuse_weights(name)
    shapes = _shapes(repo_id, name, options) if name.endswith(".safetensors") else {}
    folder = FOLDER / ("shapes" if shapes else UNREAD_FOLDER)
    folder.mkdir(exist_ok=True)
    file = Path(tempfile.mkdtemp(dir=folder), Path(name).name)
    header = json.dumps({"__metadata__": {"format": "pt", HOLLOW_KEY: json.dumps(shapes)}}).encode()
    file.write_bytes(len(header).to_bytes(8, "little") + header if shapes else b"")
    return str(file)


def _shapes(repo_id: str, name: str, options: dict[str, Any]) -> dict[str, Any]:
    """From the file's header, for which the Hub is asked by its range of bytes."""
    from huggingface_hub import parse_safetensors_file_metadata

    asked = {key: options.get(key) for key in ("repo_type", "revision", "token")}
    try:
        tensors = parse_safetensors_file_metadata(repo_id, name, **asked).tensors
    except Exception:  # Each version of the library has errors of its own for a Hub that is out of reach.
        return {}
    return {key: (tensor.shape, tensor.dtype) for key, tensor in tensors.items()}


def file_or_stand_in(file: Any) -> Any:
    """A script may load a file that its snapshot_download was kept from fetching."""
    if isinstance(file, str | os.PathLike) and not Path(file).exists():
        path = Path(file).absolute()
        for folder, (repo_id, options) in _snapshot_folders.items():
            if path.is_relative_to(folder):
                return _stand_in(repo_id, path.relative_to(folder).as_posix(), options)
    return file


def _single_files(downloads: Any) -> None:
    @wrap(downloads, "hf_hub_download")
    def download(usual: Any, repo_id: str, filename: str, **keywords: Any) -> Any:
        if keywords.get("repo_type") == "dataset" or not filename.endswith(WEIGHTS):
            return usual(repo_id, filename, **keywords)
        with suppress(OSError):  # The cache may have it.
            return usual(repo_id, filename, **keywords | {"local_files_only": True, "force_download": False})
        return _stand_in(repo_id, "/".join(filter(None, (keywords.get("subfolder"), filename))), keywords)


def _snapshots(downloads: Any) -> None:
    @wrap(downloads, "snapshot_download")
    def download(usual: Any, repo_id: str, **keywords: Any) -> Any:
        if keywords.get("repo_type") == "dataset":
            return usual(repo_id, **keywords)
        given = keywords.get("ignore_patterns") or []
        ignored = [given] if isinstance(given, str) else list(given)
        folder = usual(repo_id, **keywords | {"ignore_patterns": ignored + [f"*{ending}" for ending in WEIGHTS]})
        if isinstance(folder, str):
            _snapshot_folders[Path(folder).absolute()] = repo_id, keywords
        return folder


def _skip_upload(*_: Any, **__: Any) -> Any:
    if SETTINGS["allow_writes"]:
        play = getattr(sys.modules.get(f"{__package__}.playing"), "PLAY", None)
        if play and (play.card.timeline.steps or play.trainer):
            play.cut_short("it was about to upload, and with --allow-writes it could then delete the only copy")
        refuse(
            "The script is about to upload to the Hub, which a dry run skips. With --allow-writes it could then delete "
            "the only copy, so the run was stopped. Drop --allow-writes, or have the script skip that upload."
        )
    return inert()


def _hub_writes(api: Any) -> None:
    for name in (*_HUB_WRITES, *_HUB_UPLOADS):
        for owner in (api.HfApi, api):
            setattr(owner, name, _skip_upload if name in _HUB_UPLOADS else inert)


def _disable(*paths: str) -> Callable[[Any], None]:
    def change(module: Any) -> None:
        for path in paths:
            owner, _, name = path.rpartition(".")
            # It keeps its signature and its documentation, which other libraries read.
            wrap(getattr(module, owner), name)(_skip_upload if name == "push_to_hub" else nothing)

    return change


PATCHES: list[Patch] = [
    ("huggingface_hub.file_download", _single_files),
    ("huggingface_hub._snapshot_download", _snapshots),
    ("huggingface_hub.hf_api", _hub_writes),
    ("transformers.utils.hub", _disable("PushToHubMixin.push_to_hub")),
    ("transformers.modeling_utils", _disable("PreTrainedModel.push_to_hub")),
    ("transformers.trainer", _disable("Trainer.init_hf_repo", "Trainer.push_to_hub", "Trainer._push_from_checkpoint")),
    ("datasets.arrow_dataset", _disable("Dataset.push_to_hub")),
    ("datasets.dataset_dict", _disable("DatasetDict.push_to_hub")),
]
