"""The recorder by itself, as another Python environment would load it."""

import shutil
import subprocess
import sys

from tests.support import ROOT

SCRIPT = """
import importlib, pkgutil, sys, torch, record
for module in pkgutil.iter_modules(record.__path__):
    importlib.import_module(f"record.{module.name}")
from record.hollow import hollow_like
from record.blocks import BlockRecorder

rows, weight = (hollow_like(size, 2**16, dtype=torch.float32) for size in (8, 2**16))
with BlockRecorder() as recorder:
    output = rows @ weight
shapes = [storage.shape for storage, change in recorder.segments[0].events if change > 0 and storage.shape]
print(shapes, sorted({"calc", "transformers", "peft", "accelerate", "pydantic"} & sys.modules.keys()))
"""


def test_a_copy_of_the_folder_records_with_torch_alone(tmp_path):
    shutil.copytree(ROOT / "calc/record", tmp_path / "record")
    done = subprocess.run([sys.executable, "-E", "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "[(8, 65536)] []", done.stderr
