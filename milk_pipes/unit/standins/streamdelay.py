"""Stands in for milk-fpsexec-mem-streamdelay."""

import os
import time
from collections import deque
from typing import Any

from milk_config import MilkPipesError
from milk_pipes.unit import Input, Output, Parameter, Unit


class StreamDelay(Unit):
    """Delay a stream."""

    in_name = Input("imin", "input stream")
    out_name = Output("imout", "output stream", type="STRING")
    delaysec = Parameter(0.001, "delay in seconds", type="FLOAT32")
    naive_mode = Parameter(False, "wait, then copy the current frame; off queues frames, for trigger mode 4")
    timebuffsize = Parameter(1000, "most frames in the queue", type="UINT64", live=False)
    timeavemode = Parameter(
        0, "time averaging: must be 0", type="INT32", key="option.timeavemode", live=False
    )
    timeavedtns = Parameter(0, "averaging window", type="UINT64", key="option.timeavedtns", live=False)
    framelag = Parameter(0, "frames in the queue", type="UINT64", key="status.framelag")
    frames_in = Parameter(0, "frames taken", type="UINT64", key="status.kkin")
    frames_out = Parameter(0, "frames given", type="UINT64", key="status.kkout")

    def setup(self) -> None:
        if self.timeavemode:
            raise MilkPipesError("the embedded stand-in does not average: option.timeavemode must be 0")
        self.queue: deque[tuple[float, Any]] = deque(maxlen=max(1, self.timebuffsize))
        self.seen = self.in_name.count

    def step(self) -> None:
        if self.naive_mode:
            time.sleep(max(0.0, self.delaysec - max(0.0, self.in_name.age)))
            self.frames_in += 1
            self._give(self.in_name.data)
            return
        if self.in_name.count != self.seen:
            self.seen = self.in_name.count
            self.queue.append((time.monotonic(), self.in_name.read()))
            self.frames_in += 1
        while self.queue and self.queue[0][0] + self.delaysec <= time.monotonic():
            self._give(self.queue.popleft()[1])
        self.framelag = len(self.queue)

    def _give(self, frame: Any) -> None:
        self.out_name.write(frame)
        self.frames_out += 1


if __name__ == "__main__":
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start an idle thread for each core
    StreamDelay.main()
