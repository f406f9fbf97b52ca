"""For each sharding, a wrapper that writes one GPU's allocations as the library that it models makes them."""

from calc.job import shardings
from calc.job.job import Setup
from calc.training.passes import Passes
from calc.training.shardings.base import Wrapper
from calc.training.shardings.fsdp1 import Fsdp1Wrapper
from calc.training.shardings.fsdp2 import Fsdp2Wrapper
from calc.training.shardings.megatron import MegatronWrapper
from calc.training.shardings.pipelined_fsdp import PipelinedFsdp2Wrapper
from calc.training.shardings.replicated import DdpWrapper, UnshardedWrapper
from calc.training.shardings.zero3 import Zero3Wrapper
from calc.training.shardings.zero12 import Zero1Wrapper, Zero2Wrapper
from calc.training.weights import Weights

WRAPPERS: dict[type, type[Wrapper]] = {
    shardings.Unsharded: UnshardedWrapper,
    shardings.Ddp: DdpWrapper,
    shardings.Zero1: Zero1Wrapper,
    shardings.Zero2: Zero2Wrapper,
    shardings.Zero3: Zero3Wrapper,
    shardings.Fsdp1: Fsdp1Wrapper,
    shardings.Fsdp2: Fsdp2Wrapper,
    shardings.PipelinedFsdp2: PipelinedFsdp2Wrapper,
    shardings.MegatronDdp: MegatronWrapper,
}


def wrap(setup: Setup, passes: Passes, frozen_models: tuple[Weights, ...]) -> Wrapper:
    """A sharding with no wrapper of its own takes that of its nearest base class."""
    wrapper = next(WRAPPERS[base] for base in type(setup.sharding).__mro__ if base in WRAPPERS)
    return wrapper(setup, passes, frozen_models)
