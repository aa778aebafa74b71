from milk_pipes.unit import Input, Output, Parameter, Unit


class Atmosphere(Unit):
    """Blow a strip of turbulence across the pupil."""

    screen = Input(about="the strip")
    phase = Output(about="the wavefront in the pupil")
    strength = Parameter(1.0, "rms of the wavefront")
    wind = Parameter(0.02, "pixels for each frame")

    def setup(self):
        self.length, self.pupil = self.screen.shape
        self.phase.create((self.pupil, self.pupil))
        self.position = 0.0

    def step(self):
        self.position = (self.position + self.wind) % self.length
        row = int(self.position)
        part = self.position % 1
        rows = self.screen.data.take(range(row, row + self.pupil + 1), axis=0, mode="wrap")
        self.phase.write(self.strength * ((1 - part) * rows[:-1] + part * rows[1:]))


Atmosphere.main()
