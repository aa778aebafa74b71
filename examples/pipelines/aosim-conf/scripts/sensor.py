import numpy as np

from milk_pipes.unit import Output, Parameter, Trigger, Unit


class Sensor(Unit):
    """Measure the wavefront's slopes along both axes, with read noise."""

    phase = Trigger(about="the wavefront")
    slopes = Output(about="the slope between neighbouring pixels, along each axis")
    noise = Parameter(0.0, "rms of the read noise")

    def setup(self):
        self.slopes.create((*self.phase.shape, 2))
        self.random = np.random.default_rng(2)

    def step(self):
        slopes = self.random.normal(0, self.noise, self.slopes.shape)
        slopes[:-1, :, 0] += np.diff(self.phase.data, axis=0)
        slopes[:, :-1, 1] += np.diff(self.phase.data, axis=1)
        self.slopes.write(slopes)


Sensor.main()
