"""A recording takes the Training page while it is open, and the scenario is there again afterwards."""

import json

from tests.support.recordings import trained
from tests.ui.support import Visit

TEXT = json.dumps(trained().recording())


def test_the_scenario_waits_while_a_recording_is_open():
    visit = Visit(model="gpt2", micro_batch=7, action="Import")
    before = visit.text("success")
    assert "is damaged" in visit.upload("Config files", "run.json", TEXT[:-9]).text("error")
    visit.upload("Config files", "run.json", TEXT)
    assert visit.row("train.py:13") == ["2.00 GiB", "optimizer states"] and not visit.app.error
    assert visit.set("GPU", "h100-sxm").metric("Allocated").value == "8.53 GiB"
    assert "no link holds one" in visit.reloaded().text("warning")
    assert visit.press("Close the recording").text("success") == before
    assert visit.link == {"model": "gpt2", "micro_batch": "7"}


def test_a_config_takes_a_recordings_place():
    visit = Visit(action="Import").upload("Config files", "run.json", TEXT).press("Import a config or script")
    visit.upload("Config files", "run.yaml", "version: 1\nmodel: gpt2\nmicro_batch: 5")
    assert visit.link["micro_batch"] == "5" and "train.py" not in visit.text()
