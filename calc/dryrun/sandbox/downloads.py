"""The one real change: what the command fetched from the Hub joins the user's cache, so that it is fetched only once.

Nothing in the cache is replaced or removed. A file is taken only if it has the hash that the Hub named it by, so
neither a cut download nor anything that the command saved there gets in.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

_REPOSITORY = re.compile(r"(models|datasets|spaces)--.+")


def keep_downloads(changes: Path, environment: Mapping[str, str]) -> None:
    for cache in _hub_caches(environment):
        private = changes / cache.relative_to("/")
        with suppress(OSError):
            for repository in private.iterdir():
                if _REPOSITORY.fullmatch(repository.name) and repository.resolve() == repository:
                    _keep_repository(repository, cache / repository.name)


def _hub_caches(environment: Mapping[str, str]) -> set[Path]:
    """As huggingface_hub/constants.py finds its cache, and transformers 4 its own."""
    user_cache = environment.get("XDG_CACHE_HOME") or f"{environment.get('HOME', '~')}/.cache"
    home = environment.get("HF_HOME") or f"{user_cache}/huggingface"
    hub = environment.get("HF_HUB_CACHE") or environment.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return {Path(name).expanduser().resolve() for name in (hub, environment.get("TRANSFORMERS_CACHE") or hub)}


def _files_in(folder: Path) -> Iterator[Path]:
    if not folder.is_symlink():
        for parent, _, names in os.walk(folder):
            yield from (Path(parent, name) for name in names)


def _keep_repository(private: Path, real: Path) -> None:
    for link in _files_in(private / "snapshots"):
        target = real / link.relative_to(private)
        if not link.is_symlink() or os.path.lexists(target):
            continue
        name = link.readlink().name
        if not (real / "blobs" / name).exists() and _has_hash(private / "blobs" / name, name):
            _add(private / "blobs" / name, real / "blobs" / name)
        if (real / "blobs" / name).is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(os.path.relpath(real / "blobs" / name, target.parent))
    for reference in filter(Path.is_file, _files_in(private / "refs")):
        commit = reference.read_bytes()
        if re.fullmatch(rb"[0-9a-f]{40}", commit) and (real / "snapshots" / commit.decode()).is_dir():
            _add(reference, real / reference.relative_to(private))


def _has_hash(blob: Path, name: str) -> bool:
    """A large file is named by its SHA-256, and a small one as git names it."""
    if not blob.is_file():
        return False
    start = hashlib.sha256() if len(name) == 64 else hashlib.sha1(b"blob %d\0" % blob.stat().st_size)
    with blob.open("rb") as content:
        return hashlib.file_digest(content, lambda: start).hexdigest() == name


def _add(source: Path, target: Path) -> None:
    """A link never replaces a file, and shows no half-written one to a download that runs beside us."""
    if os.path.lexists(target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=target.parent, suffix=".incomplete") as draft:
        shutil.copy(source, draft.name)
        os.link(draft.name, target)
