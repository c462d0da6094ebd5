"""Time stamps as a result needs them: always present, and always rising."""

from dataclasses import dataclass

import av

_JUMP = 10  # seconds; in a broadcast stream, a longer gap is a new clock and not a pause


@dataclass
class Clock:
    """One stream's times, in its own ticks. Sound ones pass through unchanged."""

    shift: int = 0
    jump: int | None = None  # set where the format lets its clock start anew
    last: int | None = None
    next: int = 0

    @classmethod
    def of(cls, stream: av.stream.Stream) -> "Clock":
        container = stream.container
        assert isinstance(container, av.container.InputContainer)
        if not container.format.flags & av.format.Flags.ts_discont.value:
            return cls()
        start = (container.start_time or 0) / av.time_base
        return cls(-round(start / stream.time_base), round(_JUMP / stream.time_base))

    def time(self, stamp: int | None, duration: int) -> int:
        time = self.next if stamp is None else stamp + self.shift
        if self.last is not None:
            if self.jump and not self.last - self.jump // 100 < time < self.next + self.jump:
                self.shift += self.next - time
                time = self.next
            time = max(time, self.last + 1)
        self.last, self.next = time, time + max(duration, 1)
        return time
