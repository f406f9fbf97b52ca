"""From torch's allocated peak to what the whole card shows, and whether it fits."""

from dataclasses import dataclass

from calc.hardware import Gpu
from calc.results import ByteRange, Verdict
from calc.units import GIB, MIB

# The allocator's cached blocks, as low, expected and high shares of the step's churn. They are about the 2nd,
# 50th and 96th percentile over presets/measured/training.csv; docs/method.md says why `fits` asks for the middle one.
SLACK_SHARES = (0.05, 0.21, 0.4)
_SEGMENT_SLACK = (0, 20 * MIB, 100 * MIB)  # partly used 20 MiB segments (c10/core/AllocatorConfig.h)
# Outside torch's counters: 342 and 392 MiB on H100s (ai-dynamo/aiconfigurator), 1.45 GiB (stas00/ml-engineering).
_NCCL_BYTES = (342 * MIB, 392 * MIB, int(1.45 * GIB))
INEXACT_SHARE, ROUGH_SHARE = 0.15, 0.5  # of the short-lived memory; docs/accuracy.md gives their basis


@dataclass(frozen=True)
class Card:
    """What one GPU holds beyond the allocated peak."""

    context: int
    nccl: int
    slack: int
    uncounted: int  # paged optimizer states, or the host's share of a unified memory
    shown: ByteRange
    least: int  # below this, the run can't work
    needed: int  # from this on, it fits

    def verdict(self, capacity: float) -> Verdict:
        return judge(self.least, self.needed, capacity)


def judge(least: float, needed: float, capacity: float) -> Verdict:
    return "oom" if least > capacity else "tight" if needed > capacity else "fits"


def card_use(gpu: Gpu, peak: int, churn: float, margin: int, uncounted: float, networked: bool) -> Card:
    """`margin` is how far the peak itself may be off."""
    context = gpu.traits.context_bytes
    slack = [int(share * churn) + fixed for share, fixed in zip(SLACK_SHARES, _SEGMENT_SLACK, strict=True)]
    nccl = [size * networked for size in _NCCL_BYTES]
    low, expected, high = (peak + context + int(uncounted) + sum(extra) for extra in zip(slack, nccl, strict=True))
    shown = ByteRange(low - margin, expected, high + margin)
    needed = expected + nccl[2] - nccl[1] + margin
    return Card(context, nccl[1], slack[1], int(uncounted), shown, peak + context, needed)
