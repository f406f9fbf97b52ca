"""The table of GPUs, and the names that people give them."""

import pytest

import calc
from calc.hardware.gpus import all_gpus, gpu_id
from calc.hardware.machine import nearest_preset
from calc.units import GIB

SERVED = {"kind": "inference", "model": "llama-3.1-8b", "gpu": "m4-pro-48gb"}


@pytest.mark.parametrize(
    ("typed", "card"),
    [
        ("rtx-3060", "rtx-3060-12gb"),
        ("3060", "rtx-3060-12gb"),
        (4090, "rtx-4090"),
        ("RTX4090 24GB", "rtx-4090"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", "rtx-4090-laptop"),
        ("5070 Ti Mobile", "rtx-5070-ti-laptop"),
        ("4060ti", "rtx-4060-ti-8gb"),
        ("4060 ti 16gb", "rtx-4060-ti-16gb"),
        ("a6000", "rtx-a6000"),
        ("v100", "v100-sxm-16gb"),
        ("v100-32gb", "v100-sxm-32gb"),
        ("a100", "a100-sxm-80gb"),
        ("a100-40gb", "a100-sxm-40gb"),
        ("a100-pcie", "a100-pcie-40gb"),
        ("NVIDIA H100 80GB HBM3", "h100-sxm"),
        ("AMD Instinct MI300X", "mi300x"),
        ("spark", "dgx-spark"),
        ("m2-max", "m2-max-32gb"),
        ("m2-ultra", "m2-ultra-64gb"),
        ("M4 Max", "m4-max-36gb"),
        ("MacBook Pro M4", "m4-16gb"),
        ("Mac mini M4 Pro 64 GB", "m4-pro-64gb"),
    ],
)
def test_a_short_name_takes_the_smallest_card_of_that_name(typed, card):
    assert calc.Scenario(model="gpt2", gpu=typed).gpu == card


def test_each_card_is_found_by_its_id_and_its_name():
    for gpu in all_gpus().values():
        assert gpu_id(gpu.id) == gpu_id(gpu.name) == gpu_id(gpu.id.replace("-", " ")) == gpu.id


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rtx-4060", "rtx-4060-ti-8gb, rtx-4060-ti-16gb, rtx-4060-laptop"),
        ("rtx-4090-16gb", "rtx-4090, rtx-4090-laptop"),
        ("rtx-3060-8gb", "rtx-3060-12gb"),
        ("rtx 3060 laptop", "rtx-3060-12gb"),
        ("h100-94gb", "h100-nvl"),
        ("m4-8gb", "m4-16gb"),
    ],
)
def test_another_size_or_variant_is_never_taken_in_its_place(typed, offered):
    with pytest.raises(calc.InputError, match=f"Choose from .*{offered}"):
        gpu_id(typed)


def test_only_macs_laptops_and_the_spark_are_one_to_a_machine():
    for gpu in all_gpus().values():
        assert gpu.is_alone == (gpu.name.startswith(("Apple", "DGX Spark")) or gpu.name.endswith("Laptop")), gpu.id
        assert gpu.rates_source and gpu.memory_basis and gpu.bandwidth_gbs


@pytest.mark.parametrize(("nodes", "is_refused"), [(None, False), (2, False), (1, True)])
def test_two_laptops_are_two_nodes(nodes, is_refused):
    result = calc.estimate({"model": "gpt2", "gpu": "rtx-4090-laptop", "gpus": 2, "nodes": nodes})
    assert ("one_to_a_machine" in [note.code for note in result.refusals]) == is_refused


@pytest.mark.parametrize(
    ("name", "gib", "preset", "is_exact"),
    [
        ("NVIDIA GeForce RTX 4060 Laptop GPU", 8, "rtx-4060-laptop", True),
        ("NVIDIA GeForce RTX 4060", 8, "rtx-4060-ti-8gb", False),
        ("NVIDIA RTX 3500 Ada Generation Laptop GPU", 12, "rtx-4080-laptop", False),
    ],
)
def test_the_driver_s_card_is_matched_to_one_of_its_own_kind(name, gib, preset, is_exact):
    assert nearest_preset(name, gib * GIB, (8, 9)) == (all_gpus()[preset], is_exact)


@pytest.mark.parametrize(
    ("fields", "engine", "is_warned"),
    [
        ({}, "llama.cpp", False),
        ({"quantization": "q4_k_m"}, "llama.cpp", False),
        ({"gpu": {"base": "m4", "memory_gib": 14}}, "llama.cpp", False),
        ({"gpu": "dgx-spark"}, "vllm", False),
        ({"engine": "transformers"}, "transformers", False),
        ({"engine": "vllm"}, "vllm", True),
        ({"engine": "sglang"}, "sglang", True),
        # Scenarios that were saved with no engine, and that llama.cpp would refuse.
        ({"quantization": "awq"}, "vllm", True),
        ({"max_loras": 2}, "vllm", True),
        ({"model": "bert-base"}, "vllm", True),
    ],
)
def test_a_mac_takes_llama_cpp_unless_something_else_is_asked_for(fields, engine, is_warned):
    result = calc.estimate(SERVED | fields)
    assert result.scenario.engine == engine
    assert ("engine_not_on_mac" in [note.code for note in result.warnings]) == is_warned
