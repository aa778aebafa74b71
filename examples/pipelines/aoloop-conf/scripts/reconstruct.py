from milk_pipes.unit import Input, Output, Trigger, Unit


class Reconstruct(Unit):
    """Turn slopes into the error in each mode."""

    slopes = Trigger(about="from the wavefront sensor")
    control = Input(about="the control matrix: modes by slopes")
    errors = Output(about="one value for each mode")

    def setup(self):
        self.errors.create(self.control.shape[:1])

    def step(self):
        self.errors.write(self.control.data @ self.slopes.data.ravel())


Reconstruct.main()
