"""The Trainer's evaluation_loop: forward passes, and the logits that it gathers for compute_metrics."""

from dataclasses import dataclass
from math import ceil

from calc.device.program import Buffer, Part, Subprogram, Writer, written
from calc.training.passes import Sizes
from calc.training.shardings.base import Wrapper


@dataclass(frozen=True)
class Evaluation:
    sizes: Sizes  # of one batch
    batch_rows: int  # on each GPU
    rows_kept: int  # whose logits compute_metrics gets
    ranks: int  # that evaluate at once

    @property
    def kept_bytes(self) -> float:
        """On each GPU at the end, and then in each process's host RAM."""
        return self.rows_kept * self._row_bytes

    @property
    def _row_bytes(self) -> float:
        return -self.sizes.routine(self.sizes.passes.release).net / self.batch_rows

    @property
    def _rows_at_once(self) -> int:
        return self.ranks * self.batch_rows

    def subprograms(self, wrapper: Wrapper) -> tuple[Subprogram, ...]:
        sizes = self.sizes
        forward = sizes.sized(written(wrapper.forward, sizes.passes.forward))
        if not self.rows_kept:
            return forward, sizes.sized(written(Writer.run, sizes.passes.release))

        # Only the size of what is kept changes from batch to batch, so those in the middle are left out.
        last = ceil(self.rows_kept / self._rows_at_once)
        subprograms, previous = [], 0
        for batch in sorted({1, min(2, last), max(last - 1, 1), last}):
            if batch > previous + 1:
                subprograms.append(written(Writer.replace, self._kept(previous), self._kept(batch - 1)))
            subprograms += [forward, sizes.sized(written(self._gather, batch))]
            previous = batch
        left = dict.fromkeys((self._logits(last), self._kept(last)))
        return *subprograms, written(Writer.free, *left)

    def _logits(self, batch: int) -> Buffer:
        """On one GPU the last batch may be short. On several it is filled up."""
        rows = self._rows_at_once
        if self.ranks == 1:
            rows = min(rows, self.rows_kept - (batch - 1) * rows)
        return Buffer("logits of one batch", Part.ACTIVATIONS, rows * self._row_bytes)

    def _kept(self, batch: int) -> Buffer:
        """The logits of all the batches so far. The first batch's are kept as they are."""
        if batch == 1:
            return self._logits(1)
        rows = min(batch * self._rows_at_once, self.rows_kept)
        return Buffer("logits kept for compute_metrics", Part.ACTIVATIONS, rows * self._row_bytes)

    def _gather(self, program: Writer, batch: int) -> None:
        """Every rank gets every rank's logits, and joins them to the earlier ones in a new tensor."""
        if batch > 2:
            program.free(self._logits(batch - 1))
        if self.ranks > 1:
            program.allocate(self._logits(batch))
            program.run(self.sizes.passes.release)
        else:  # One GPU keeps the model's own output.
            program.run(self.sizes.passes.release)
            program.allocate(self._logits(batch))
        if batch > 1:
            program.replace(self._kept(batch - 1), self._kept(batch))
