"""The run as a row of spans: which phase of which step each event belongs to, and the work that is done in it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from ..record.vocabulary import BACKWARD, FORWARD, INFERENCE, LOADING, OPTIMIZER

_SAME_WORK = 1.02  # A loss over a few more labels does not make it another size of batch.


@dataclass
class Span:
    phase: str
    step: int  # counted from 1
    first_events: dict[int, int]  # on each card
    work: Counter[str] = field(default_factory=Counter)


class Timeline:
    """No framework is asked what it is doing. The phase follows from the operations that arrive."""

    def __init__(self, event_counts: Callable[[], dict[int, int]]) -> None:
        self._event_counts = event_counts
        self.spans = [Span(LOADING, 1, {})]
        self.span = self.spans[0]
        self.steps = 0  # that are complete
        self.running_optimizers = 0
        self._builds_graph = False  # since the last backward pass

    def begin(self, phase: str) -> None:
        if (phase, self.steps + 1) != (self.span.phase, self.span.step):
            self.span = Span(phase, self.steps + 1, self._event_counts())
            self.spans.append(self.span)

    def see_backward(self) -> None:
        self._builds_graph = False
        self.begin(BACKWARD)

    def see_layer(self, *, has_gradients: bool) -> None:
        """A product, a convolution or an embedding, outside backward."""
        if has_gradients:
            self._builds_graph = True
            self.begin(FORWARD)
        elif self.running_optimizers:
            self.see_update()
        elif not self._builds_graph:  # Otherwise it is a part of the forward pass that needs no gradient.
            self.begin(INFERENCE)

    def see_update(self) -> None:
        """An operation without gradients, inside an optimizer's step. Its closure may still be running forward."""
        if not self._builds_graph:
            self.begin(OPTIMIZER)

    @property
    def has_unlike_batches(self) -> bool:
        """Whether two backward passes ran the same number of kernels on unlike sizes."""
        flops: dict[int, list[int]] = defaultdict(list)
        for span in self.spans:
            if span.phase == BACKWARD and span.step <= self.steps:
                flops[span.work["kernels"]].append(sum(span.work[kind] for kind in span.work if "flops" in kind))
        return any(max(amounts) > _SAME_WORK * min(amounts) for amounts in flops.values())

    def enter_optimizer(self) -> None:
        self.running_optimizers += 1
        self._builds_graph = False

    def leave_optimizer(self, steps: int) -> None:
        self.running_optimizers -= 1
        if steps > self.steps:
            self.steps = steps
            self.begin(FORWARD)
