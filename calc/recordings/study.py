"""What a recording shows, worked out once and shared by every card that it is tried on."""

from functools import cached_property

from calc.recordings.holdings import Holdings, holdings_of
from calc.recordings.recording import Recording
from calc.recordings.replay import Replay
from calc.recordings.timing import Workload
from calc.recordings.wastes import Growth, KeptGradients, growth_in, kept_gradients_in


class Study:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._holdings: dict[tuple[Replay, float], Holdings] = {}

    @cached_property
    def workload(self) -> Workload:
        return Workload(self.recording.contents)

    @cached_property
    def growth(self) -> Growth | None:
        return growth_in(self.recording)

    @cached_property
    def kept_gradients(self) -> KeptGradients | None:
        return kept_gradients_in(self.recording)

    def holdings(self, replay: Replay, room_bytes: int) -> Holdings:
        key = replay, replay.same_room(room_bytes)
        if key not in self._holdings:
            self._holdings[key] = holdings_of(self.recording, *key)
        return self._holdings[key]
