"""Stands in for milk-fpsexec-mem-streamcopy."""

import os

from milk_pipes.unit import Input, Output, Unit


class StreamCopy(Unit):
    """Copy a stream."""

    in_sname = Input("imin", "input stream")
    out_sname = Output("imout", "output stream")

    def step(self) -> None:
        self.out_sname.write(self.in_sname.data)


if __name__ == "__main__":
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start an idle thread for each core
    StreamCopy.main()
