"""timm is an extra: .ci/run runs these in an environment that has it."""

from importlib.util import find_spec

import pytest

import calc
from calc import InputError
from tests.serving.tiny import accelerate_table
from tests.support import need_hub

with_timm = pytest.mark.skipif(not find_spec("timm"), reason="timm is tested by .ci/run")


@pytest.mark.skipif(find_spec("timm"), reason="timm is installed")
def test_without_timm_the_message_names_the_extra(mock_hub):
    mock_hub.add("timm/resnet18", {"architecture": "resnet18"})
    with pytest.raises(InputError, match=r"vramplan\[timm\]"):
        calc.size("timm/resnet18")


@with_timm
@pytest.mark.hub
def test_a_resnet_is_detected_and_equals_accelerates_table():
    need_hub()
    result = calc.size("https://huggingface.co/timm/resnet18.a1_in1k")
    assert (result.library, result.parameters) == ("timm", 11_689_512)
    assert result.to_dict()["accelerate"] == accelerate_table("timm/resnet18.a1_in1k", "timm")


@with_timm
def test_an_architecture_needs_no_hub():
    result = calc.size("resnet50", "timm")
    assert result.parameters == 25_557_032
    # One image saves 75 to 90 MiB, which backward frees as the gradients grow.
    backward = result.dtypes["fp32"].stages.backward_bytes
    assert 16 * result.parameters < backward < 16 * result.parameters + 75 * 2**20


@with_timm
def test_the_configs_classes_size_the_head():
    ten, thousand = (calc.size({"architecture": "resnet18", "num_classes": n}).parameters for n in (10, 1000))
    assert thousand - ten == 990 * 513


@with_timm
def test_an_unknown_architecture_is_named():
    with pytest.raises(InputError, match="no architecture 'resnet19'"):
        calc.size("resnet19", "timm")


@with_timm
def test_transformers_still_works_beside_timm():
    assert calc.size({"model_type": "gpt2", "n_layer": 2}).library == "transformers"


@with_timm
def test_a_step_is_within_2_percent_of_a_real_one():
    import timm
    import torch

    from calc.job.building import job_of
    from calc.trace.real import cpu_allocations, warm_step
    from tests.training.support import peaks_on_cpu

    torch.set_num_threads(1)  # each thread of a CPU kernel takes scratch memory
    with cpu_allocations() as peak:
        model = timm.create_model("resnet18", num_classes=10)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for _ in range(2):
            with warm_step():
                logits = model(torch.randn(16, 3, 128, 128))
                torch.nn.functional.cross_entropy(logits, torch.zeros(16, dtype=torch.long)).backward()
                optimizer.step()
                optimizer.zero_grad()
    fields = {"micro_batch": 16, "image_size": 128, "autocast": "none", "checkpointing": False}
    run = job_of(calc.Scenario(model={"architecture": "resnet18", "num_classes": 10}, **fields)).scenario
    assert peaks_on_cpu(run)["training"] == pytest.approx(peak(), rel=0.02)
