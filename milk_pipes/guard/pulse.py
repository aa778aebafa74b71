"""A stream's pulse, from its frame count as it is seen now and then: is it steady, and has it stalled?"""

_DEFAULT_STALL_SECONDS = 1
_STEADY_HERTZ = 19  # 20, less what timing loses
_WINDOW_SECONDS = 0.5  # over which a rate is judged
_GAP_SECONDS = 0.2  # a steady stream is never silent for this long
_SLOW_WINDOWS = 3  # in a row, before a stream that was steady counts as slow


class Pulse:
    """Times are those of one monotonic clock. An `age` is what the stream itself says of its last frame."""

    def __init__(self, count: int, now: float, age: float) -> None:
        self.count = count
        self.is_steady = False
        self.last_frame = now - max(age, 0)
        self.watched_since = self.last_seen = now
        self._window = (now, count)
        self._window_has_gap = False
        self._slow_windows = 0

    def see_no_frame(self, now: float) -> None:
        self.last_seen = now

    def see_frames(self, count: int, now: float, age: float, loop_is_closed: bool) -> None:
        """Under a closed loop a slower rate is trouble. Under an open one it is the operator's choice."""
        is_credible = 0 <= age <= now - self.last_seen  # not every writer stamps its frames, nor by our clock
        frame = now - age if is_credible else now
        began, count_then = self._window
        self._window_has_gap |= self.last_seen - max(self.last_frame, began) > _GAP_SECONDS
        self.count, self.last_frame, self.last_seen = count, frame, now
        if frame - began < _WINDOW_SECONDS:
            return
        if not self._window_has_gap and (count - count_then) / (frame - began) >= _STEADY_HERTZ:
            self.is_steady = True
            self._slow_windows = 0
        elif not loop_is_closed:
            self._slow_windows += 1
            self.is_steady = self.is_steady and self._slow_windows < _SLOW_WINDOWS
        self._window = (frame, count)
        self._window_has_gap = False

    def limit(self, stall: float | None, is_trigger: bool) -> float | None:
        """The seconds for which it may be silent under this `guard.stall`; None for ever.

        A configured limit holds for a trigger from the start. Any other holds once the stream is steady.
        """
        if stall and is_trigger:
            return stall
        return stall_limit(stall) if self.is_steady else None

    def deadline(self, limit: float) -> float:
        """When a closed loop is opened. Not before the stream has been watched for that long."""
        return max(self.last_frame, self.watched_since) + limit

    def is_silent(self, limit: float) -> bool:
        """Whether a loop that was closed now would find it stalled, or all but."""
        return self.last_seen - self.last_frame > (min(limit, _WINDOW_SECONDS) if self.is_steady else limit)


def stall_limit(stall: float | None) -> float | None:
    """What `guard.stall` means: None is the default, and False no limit."""
    return _DEFAULT_STALL_SECONDS if stall is None else stall or None
