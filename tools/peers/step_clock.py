"""Times a training's steps from inside its process, prints them as JSON, and ends it. The same for every side."""

import json
import os
import time

# The first steps also choose kernels and fill the allocator.
WARM_UP = 2


class StepClock:
    def __init__(self, steps: int) -> None:
        self.steps, self.ends, self.images = steps, [], []

    def tick(self, images: int) -> None:
        self.ends.append(time.time())
        self.images.append(images)
        if len(self.ends) > (WARM_UP + self.steps if self.steps else 0):
            figures = {"first_step": self.ends[0]}
            if self.steps:
                figures["speed"] = sum(self.images[-self.steps :]) / (self.ends[-1] - self.ends[-self.steps - 1])
            print("\n" + json.dumps(figures), flush=True)
            os._exit(0)
