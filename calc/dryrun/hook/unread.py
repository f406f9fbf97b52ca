"""Weights that the script would fetch, and of which we know nothing: not even their names."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.utils.model_zoo

from ...card.replacing import wrap
from .channel import FOLDER, refuse
from .guards import UNREAD_FOLDER, refuse_weights
from .playing import PLAY


class Unread(dict[str, Any]):
    """A module can load it, since that changes only values. Any other use stops the run."""

    def __init__(self, name: str, device: Any) -> None:
        self.name = name
        if isinstance(device, int) or "cuda" in str(device):
            PLAY.card.note("not_played", f"the copy of {name} that is loaded straight onto the GPU")

    def _refuse(self, *_: Any) -> NoReturn:
        refuse(
            f"The script looks inside {self.name}, and a dry run fetches no weights. Download the file first, or load "
            "it with from_pretrained."
        )

    __missing__ = items = values = pop = _refuse

    def __iter__(self) -> Iterator[str]:
        self._refuse()


def is_unread(file: Any) -> bool:
    """Whether it is one of the empty files that guards.py gives in place of a download."""
    return isinstance(file, str | os.PathLike) and Path(file).is_relative_to(FOLDER / UNREAD_FOLDER)


def accept_in_modules(_: Any) -> None:
    @wrap(torch.nn.Module, "load_state_dict")
    def load_state_dict(usual: Any, module: Any, state_dict: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(state_dict, Unread):
            return usual(module, state_dict, *arguments, **keywords)
        own = module.state_dict()
        loaded = {name: torch.empty_like(value, device="cpu") for name, value in own.items() if _is_meta(value)}
        return usual(module, own | loaded, *arguments, **keywords)

    @wrap(torch.hub, "load_state_dict_from_url")
    def from_url(usual: Any, url: str, model_dir: Any = None, map_location: Any = None, *rest: Any, **more: Any) -> Any:
        name = more.get("file_name") or url.partition("?")[0].rpartition("/")[2]
        if Path(model_dir or Path(torch.hub.get_dir(), "checkpoints"), name).exists():
            return usual(url, model_dir, map_location, *rest, **more)
        return Unread(name, map_location)

    torch.utils.model_zoo.load_url = torch.hub.load_state_dict_from_url
    torch.hub.download_url_to_file = lambda *_, **__: refuse_weights("a checkpoint")


def _is_meta(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_meta
