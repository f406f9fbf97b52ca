"""A launcher starts only its first process, which is told the whole world's size."""

import os
import subprocess
import sys
from typing import Any

from ...card.replacing import nothing, wrap
from .devices import gpu_count, visible_gpus
from .patching import Patch


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE") or 1)


def _become_first_rank(nodes: int, per_node: int) -> None:
    sizes = {"WORLD_SIZE": nodes * per_node, "LOCAL_WORLD_SIZE": per_node, "GROUP_WORLD_SIZE": nodes}
    os.environ.update({name: str(size) for name, size in sizes.items()}, RANK="0", LOCAL_RANK="0", GROUP_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")


def _torchrun(api: Any) -> None:
    """`accelerate launch` and `torch.distributed.launch` end here too."""

    def launch_agent(config: Any, entrypoint: Any, arguments: list[Any], **_: Any) -> Any:
        # A script that counts with nvidia-smi finds no GPU here.
        _become_first_rank(config.max_nodes, config.nproc_per_node or gpu_count())
        if callable(entrypoint):
            return {0: entrypoint(*arguments)}
        sys.exit(subprocess.call([entrypoint, *(str(word).replace("${local_rank}", "0") for word in arguments)]))

    api.launch_agent = launch_agent


def _spawn(spawning: Any) -> None:
    def start_processes(fn: Any, args: Any = (), nprocs: int = 1, *_: Any, **__: Any) -> None:
        _become_first_rank(1, nprocs)
        fn(0, *args)

    spawning.start_processes = start_processes


def _accelerate_launch(launch: Any) -> None:
    @wrap(launch, "_validate_launch_command")
    def validate(usual: Any, args: Any) -> Any:
        is_counted = args.num_processes is not None
        args, config, *rest = usual(args)
        if config is None and not args.cpu:  # With no config, accelerate goes by the GPUs that it finds.
            args.num_processes = args.num_processes if is_counted else gpu_count()
            args.multi_gpu = args.num_processes > 1
        args.deepspeed_multinode_launcher = "standard"  # the others log in to each node
        return (args, config, *rest)


def _deepspeed(runner: Any) -> None:
    def main(args: Any = None) -> None:
        args = runner.parse_args(args)
        hosts = runner.fetch_hostfile(args.hostfile)
        if args.include:
            listed = [part.partition(":") for part in args.include.split("@")]
            counts = [slots.count(",") + 1 if slots else (hosts or {}).get(host) for host, _, slots in listed]
        elif hosts:
            counts = [len(slots) for slots in runner.parse_inclusion_exclusion(hosts, "", args.exclude).values()]
        else:
            counts = [visible_gpus()]
        nodes = args.num_nodes if args.num_nodes > 0 else len(counts)
        _become_first_rank(nodes, args.num_gpus if args.num_gpus > 0 else counts[0] or gpu_count())
        python = [] if args.no_python else [sys.executable, "-u", *["-m"] * args.module]
        rank = [] if args.no_local_rank else ["--local_rank=0"]
        sys.exit(subprocess.call([*python, args.user_script, *rank, *args.user_args]))

    runner.main = main


def _process_group(distributed: Any) -> None:
    """torch's fake backend: each collective returns at once."""

    @wrap(distributed, "init_process_group")
    def init(usual: Any, *_: Any, **keywords: Any) -> None:
        from torch.testing._internal.distributed.fake_pg import FakeStore

        if keywords.get("world_size", -1) > 0:
            os.environ["WORLD_SIZE"] = str(keywords["world_size"])
        if not distributed.is_initialized():
            usual("fake", rank=0, world_size=world_size(), store=FakeStore())

    distributed.barrier = nothing


def _deepspeed_group(communication: Any) -> None:
    def init_distributed(*_: Any, **__: Any) -> None:
        sys.modules["torch"].distributed.init_process_group()

    communication.init_distributed = init_distributed


PATCHES: list[Patch] = [
    ("torch.distributed.launcher.api", _torchrun),
    ("torch.multiprocessing.spawn", _spawn),
    ("torch.distributed", _process_group),
    ("accelerate.commands.launch", _accelerate_launch),
    ("deepspeed.launcher.runner", _deepspeed),
    ("deepspeed.comm.comm", _deepspeed_group),
]
