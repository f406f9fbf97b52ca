"""How far `torch.compile` can move a step's memory. tests/card/test_compile_bound.py holds it to real plans."""

from calc.training.gpu_memory import GpuMemory
from calc.training.program import STEADY_STEP


def most_added_bytes(memory: GpuMemory) -> float:
    """Inductor saves no more for backward than eager does, but it orders, pads and reuses buffers in its own way.

    So we allow a block's buffers a second time. A compiled backward pass also hands over all its gradients at its end,
    where eager adds each to the last microbatch's, or to a bucket, and frees it.
    """
    rank, job = memory.rank, memory.job
    blocks = [call for call, _ in (*rank.passes.forward, *rank.passes.backward) if call.in_block]
    block_bytes = max((rank.sizes.routine(call.template()).rise for call in blocks), default=0)
    frees_gradients = job.setup.grad_accum > 1 or job.mesh.gpus > 1 or job.sharding.library == "deepspeed"
    if not frees_gradients:
        return block_bytes
    if job.sharding.shards_weights:  # Its hooks end a graph at each unit.
        return block_bytes + max(unit.trained_bytes for unit, _ in rank.weights.units)
    return block_bytes + rank.weights.trained_bytes


def kept_bytes(memory: GpuMemory) -> float:
    """Of what comes and goes, the optimizer's step still has its gradients and temporaries. It is not compiled."""
    *_, update, _ = next(section for name, section in memory.demand.program if name == STEADY_STEP)
    return min(update.rise - update.net, memory.demand.passing_bytes)
