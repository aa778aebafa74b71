from milk_pipes.unit import Input, Output, Parameter, Trigger, Unit


class Mirror(Unit):
    """Add the mirror's shape to the wavefront."""

    incoming = Trigger(about="the wavefront that reaches the mirror")
    command = Input(about="the position of each actuator")
    influence = Input(about="the bend of each actuator, along one axis")
    residual = Output(about="the wavefront that leaves it")
    rms = Parameter(0.0, "rms of the residual, over the last 50 frames or so", key="out.rms")

    def step(self):
        bend = self.influence.data
        wavefront = self.incoming.data + bend @ self.command.data @ bend.T
        wavefront -= wavefront.mean()
        self.residual.write(wavefront)
        self.rms += 0.02 * (wavefront.std() - self.rms)


Mirror.main()
