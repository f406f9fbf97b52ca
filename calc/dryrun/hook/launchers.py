"""A launcher starts only its first process, which is told the whole world's size."""

import inspect
import os
import subprocess
import sys
from types import SimpleNamespace
from typing import Any

from ...card.replacing import always, nothing, replace, wrap
from .devices import gpu_count, visible_gpus
from .patching import Patch

_stated_worlds: list[int] = []  # A framework may clear the variable as it ends.


def world_size() -> int:
    return _stated_worlds[-1] if _stated_worlds else int(os.environ.get("WORLD_SIZE") or 1)


def _become_first_rank(nodes: int, per_node: int) -> None:
    sizes = {"WORLD_SIZE": nodes * per_node, "LOCAL_WORLD_SIZE": per_node, "GROUP_WORLD_SIZE": nodes}
    os.environ.update({name: str(size) for name, size in sizes.items()}, RANK="0", LOCAL_RANK="0", GROUP_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")


def _torchrun(api: Any) -> None:
    """`accelerate launch` and `torch.distributed.launch` end here too."""

    def launch_agent(config: Any, entrypoint: Any, arguments: list[Any], **_: Any) -> Any:
        _become_first_rank(config.max_nodes, config.nproc_per_node or gpu_count())
        if callable(entrypoint):
            return {0: entrypoint(*arguments)}
        sys.exit(subprocess.call([entrypoint, *(str(word).replace("${local_rank}", "0") for word in arguments)]))

    api.launch_agent = launch_agent


def _spawn(spawning: Any) -> None:
    def start_processes(fn: Any, args: Any = (), nprocs: int = 1, *_: Any, **__: Any) -> Any:
        _become_first_rank(1, nprocs)
        fn(0, *args)
        return SimpleNamespace(join=always(True), pids=always([os.getpid()]), processes=[])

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


def _process_groups(c10d: Any) -> None:
    """Every group has torch's fake backend, whose collectives return at once, and says that it is NCCL."""

    @wrap(c10d, "init_process_group")
    def init(usual: Any, *arguments: Any, **keywords: Any) -> None:
        from torch.testing._internal.distributed.fake_pg import FakeStore

        given = inspect.signature(usual).bind(*arguments, **keywords).arguments
        if given.get("world_size", -1) > 0:
            os.environ["WORLD_SIZE"] = str(given["world_size"])
            _stated_worlds.append(given["world_size"])
        if not c10d.is_initialized():
            usual("fake", rank=0, world_size=world_size(), store=FakeStore())

    @wrap(c10d, "new_group")
    def new_group(usual: Any, ranks: Any = None, *_: Any, **keywords: Any) -> Any:
        return usual(ranks, **{name: keywords[name] for name in keywords.keys() & {"group_desc", "sort_ranks"}})

    replace(c10d, get_backend=always(c10d.Backend.NCCL), is_nccl_available=always(True))
    replace(c10d, barrier=_barrier, monitored_barrier=nothing)


def _barrier(*_: Any, async_op: bool = False, **__: Any) -> Any:
    return SimpleNamespace(wait=always(True), is_completed=always(True)) if async_op else None


def _deepspeed_group(communication: Any) -> None:
    def init_distributed(*_: Any, **__: Any) -> None:
        sys.modules["torch"].distributed.init_process_group()

    communication.init_distributed = init_distributed


PATCHES: list[Patch] = [
    ("torch.distributed.launcher.api", _torchrun),
    ("torch.multiprocessing.spawn", _spawn),
    ("torch.distributed.distributed_c10d", _process_groups),
    ("accelerate.commands.launch", _accelerate_launch),
    ("deepspeed.launcher.runner", _deepspeed),
    ("deepspeed.comm.comm", _deepspeed_group),
]
