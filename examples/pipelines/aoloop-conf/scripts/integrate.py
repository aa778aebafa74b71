import numpy as np

from milk_pipes.unit import Input, Output, Parameter, Trigger, Unit


class Integrate(Unit):
    """A leaky integrator. Switched off, it flattens the mirror once and then leaves it alone."""

    errors = Trigger(about="the error in each mode")
    modes = Input(about="an actuator map for each mode")
    dm = Output(about="the mirror's command")
    loopON = Parameter(False, "close the loop")
    gain = Parameter(0.1, "the part of each error that is corrected")
    leak = Parameter(0.0, "the part of the command that is forgotten at each frame")
    limit = Parameter(1.0, "the furthest that an actuator is sent")

    def setup(self):
        self.dm.create(self.modes.shape[1:])
        self.command = self.dm.read()

    def step(self):
        if self.loopON:
            correction = np.einsum("m,mij->ij", self.errors.data, self.modes.data)
            wanted = (1 - self.leak) * self.command - self.gain * correction
            self.command = np.clip(wanted, -self.limit, self.limit)
            self.dm.write(self.command)
        elif self.command.any():
            self.command[:] = 0
            self.dm.write(self.command)


Integrate.main()
