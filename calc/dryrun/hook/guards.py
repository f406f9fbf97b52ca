"""No weights come down, and nothing is pushed or logged."""

from collections.abc import Callable
from typing import Any

from ...card.replacing import nothing, wrap
from .channel import SETTINGS, refuse
from .patching import Patch, inert

TRACKERS = (
    *("wandb", "weave", "mlflow", "comet_ml", "neptune", "clearml", "swanlab", "trackio", "aim", "dvclive"),
    *("dagshub", "codecarbon", "tensorboardX", "torch.utils.tensorboard"),
)
WEIGHTS = (
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".onnx_data", ".ot"),
    *(".tflite", ".nemo", ".npz", ".distcp", ".mlmodel", ".keras"),
)
_HUB_UPLOADS = ("create_commit", "upload_file", "upload_folder", "upload_large_folder")
_HUB_WRITES = (
    *("create_repo", "create_branch", "create_tag", "preupload_lfs_files"),
    *("delete_repo", "delete_file", "delete_folder", "update_repo_settings"),
)


def _refuse_weights(name: object) -> None:
    refuse(f"The script fetches {name} itself, and a dry run fetches no weights. Load them with from_pretrained.")


def _single_files(downloads: Any) -> None:
    @wrap(downloads, "hf_hub_download")
    def download(usual: Any, repo_id: str, filename: str, **keywords: Any) -> Any:
        if keywords.get("repo_type") != "dataset" and filename.endswith(WEIGHTS):
            _refuse_weights(filename)
        return usual(repo_id, filename, **keywords)


def _snapshots(downloads: Any) -> None:
    @wrap(downloads, "snapshot_download")
    def download(usual: Any, repo_id: str, **keywords: Any) -> Any:
        if keywords.get("repo_type") != "dataset":
            given = keywords.get("ignore_patterns") or []
            ignored = [given] if isinstance(given, str) else list(given)
            keywords["ignore_patterns"] = ignored + [f"*{ending}" for ending in WEIGHTS]
        return usual(repo_id, **keywords)


def _skip_upload(*_: Any, **__: Any) -> Any:
    if SETTINGS["allow_writes"]:
        refuse(
            "The script is about to upload to the Hub, which a dry run skips. With --allow-writes it could then delete "
            "the only copy, so the run was stopped. Drop --allow-writes, or have the script skip that upload."
        )
    return inert()


def _hub_writes(api: Any) -> None:
    for name in (*_HUB_WRITES, *_HUB_UPLOADS):
        for owner in (api.HfApi, api):
            setattr(owner, name, _skip_upload if name in _HUB_UPLOADS else inert)


def _checkpoints(torch: Any) -> None:
    torch.hub.download_url_to_file = lambda url, *_, **__: _refuse_weights("a checkpoint")


def _disable(*paths: str) -> Callable[[Any], None]:
    def change(module: Any) -> None:
        for path in paths:
            owner, _, name = path.rpartition(".")
            setattr(getattr(module, owner), name, _skip_upload if name == "push_to_hub" else nothing)

    return change


PATCHES: list[Patch] = [
    ("huggingface_hub.file_download", _single_files),
    ("huggingface_hub._snapshot_download", _snapshots),
    ("huggingface_hub.hf_api", _hub_writes),
    ("torch", _checkpoints),
    ("transformers.utils.hub", _disable("PushToHubMixin.push_to_hub")),
    ("transformers.modeling_utils", _disable("PreTrainedModel.push_to_hub")),
    ("transformers.trainer", _disable("Trainer.init_hf_repo", "Trainer.push_to_hub", "Trainer.log")),
    ("datasets.arrow_dataset", _disable("Dataset.push_to_hub")),
    ("datasets.dataset_dict", _disable("DatasetDict.push_to_hub")),
]
