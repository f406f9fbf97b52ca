"""Changes each folder that it is given as scripts do, and checks that it sees its own changes."""

import logging
import multiprocessing
import os
import shutil
import sys
import tempfile
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path


def tidy(folder):
    (folder / "gone.txt").unlink()
    (folder / "moved.txt").rename(folder / "run/moved.txt")
    os.truncate(folder / "emptied.txt", 0)
    for name in ("grown.txt", "large.bin"):
        with (folder / name).open("a") as file:
            file.write("!")
    (folder / "mode.txt").chmod(0o600)
    shutil.copytree(folder / "adapter", folder / "out/copy")
    shutil.rmtree(folder / "adapter")
    (folder / "adapter").mkdir()
    (folder / "run").rename(folder / "run.bak")
    (folder / "out/done").touch()
    logging.FileHandler(folder / "out/train.log").close()
    with tempfile.NamedTemporaryFile("w", delete=False) as draft:
        draft.write("new")
    Path(draft.name).replace(folder / "out/saved.txt")

    seen = {
        str(path.relative_to(folder)): path.read_text()[-9:] for path in folder.glob("[!.]*/**/*") if path.is_file()
    }
    assert {name: text for name, text in seen.items() if name.startswith(("out", "run", "adapter"))} == {
        "out/copy/weights.bin": "ights.bin",
        "out/done": "",
        "out/train.log": "",
        "out/saved.txt": "new",
        "run.bak/moved.txt": "moved.txt",
        "run.bak/old/log.txt": "d/log.txt",
    }, seen
    assert not (folder / "gone.txt").exists() and (folder / "emptied.txt").read_text() == ""
    assert (folder / "grown.txt").read_text() == "grown.txt!" and (folder / "large.bin").stat().st_size == 2**20 + 2


if __name__ == "__main__":
    first, *others = map(Path, sys.argv[1:])
    tidy(first)
    for method, folders in (("fork", others[::2]), ("spawn", others[1::2])):
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.map(tidy, folders)
    with multiprocessing.Manager() as manager:
        assert list(manager.list([1])) == [1]
    SharedMemory(create=True, size=8).unlink()
    print("all tidy")
