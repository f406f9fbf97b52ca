"""Tasks and objectives on the training page."""

from tests.ui.support import Visit


def test_a_new_model_takes_away_the_entries_that_it_cannot_use_and_undo_brings_them_back():
    visit = Visit(model="gpt2", objective="reward", micro_batch=4).set("Architecture preset", "vit-base")
    assert (visit.fields["task"], visit.fields["objective"], visit.link["micro_batch"]) == (
        "image_classification",
        "sft",
        "4",
    )
    assert not visit.app.error
    assert (visit.press("Undo").link["model"], visit.link["objective"]) == ("gpt2", "reward")


def test_the_export_opens_on_a_format_that_runs_the_job():
    visit = Visit(model="gpt2", objective="reward", tab="Export")
    assert not visit.app.error and "trl.scripts.reward" in visit.app.code[0].value


def test_a_visitors_teacher_reads_no_local_path(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    visit = Visit(model="gpt2", objective="distill", teacher=str(tmp_path))
    assert "reads no local paths" in visit.app.error[0].value
