"""The Trainer's evaluation_loop: forward passes, and the logits that it gathers for compute_metrics."""

from typing import NamedTuple

from calc.device.program import Buffer, Part, Passage, Writer, written
from calc.training.passes import Sizes
from calc.training.shardings import Sharding


class Evaluation(NamedTuple):
    passages: tuple[Passage, ...]
    kept_bytes: float  # on each GPU at the end, and then in each process's host RAM


def evaluation_of(sharding: Sharding, sizes: Sizes) -> Evaluation:
    """`sizes` are those of one batch of evaluation."""
    run, ranks, release = sharding.run, sharding.mesh.data_parallel, sizes.passes.release
    forward = sizes.sized(written(sharding.forward, sizes.passes.forward))
    if not run.eval_rows_kept:
        return Evaluation((forward, sizes.sized(written(Writer.run, release))), 0)

    rows_at_once = ranks * (run.eval_batch or 1)
    row_bytes = -sizes.routine(release).net / (run.eval_batch or 1)
    batches = -(-run.eval_rows_kept // rows_at_once)

    def kept(batch: int) -> Buffer:
        """Those of all the batches so far. The first batch's are kept as they are."""
        rows = min(batch * rows_at_once, run.eval_rows_kept)
        return own(1) if batch == 1 else Buffer("logits kept for compute_metrics", Part.ACTIVATIONS, rows * row_bytes)

    def own(batch: int) -> Buffer:
        """On one GPU the last batch may be short. On several it is filled up."""
        rows = min(rows_at_once, run.eval_rows_kept - (batch - 1) * rows_at_once) if ranks == 1 else rows_at_once
        return Buffer("logits of one batch", Part.ACTIVATIONS, rows * row_bytes)

    def gather(program: Writer, batch: int) -> None:
        """Every rank gets every rank's logits, and joins them to the earlier ones in a new tensor."""
        program.free(*[own(batch - 1)] * (batch > 2))
        program.allocate(*[own(batch)] * (ranks > 1))
        program.run(release)
        program.allocate(*[own(batch)] * (ranks == 1))
        if batch > 1:
            program.replace(kept(batch - 1), kept(batch))

    # Only the size of what is kept changes from batch to batch, so those in the middle are left out.
    passages, previous = [], 0
    for batch in sorted({1, min(2, batches), max(batches - 1, 1), batches}):
        if batch > previous + 1:
            passages.append(written(Writer.replace, kept(previous), kept(batch - 1)))
        passages += [forward, sizes.sized(written(gather, batch))]
        previous = batch
    passages.append(written(Writer.free, *dict.fromkeys((own(batches), kept(batches)))))
    return Evaluation(tuple(passages), run.eval_rows_kept * row_bytes)
