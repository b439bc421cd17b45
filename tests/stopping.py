"""Ways to disturb a training in this process."""

import os
import signal
from contextlib import contextmanager

import pytest

import mmx
from mmx.engine.loop import ProgressLoop


@contextmanager
def at_step(step, action):
    usual = ProgressLoop.run_iter

    def run_iter(self, *arguments):
        if self.iter == step:
            action()
        usual(self, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ProgressLoop, "run_iter", run_iter)
        yield


def signal_at(step, number=signal.SIGINT):
    return at_step(step, lambda: os.kill(os.getpid(), number))


def stop_at(step, *arguments, number=signal.SIGTERM, **options):
    with signal_at(step, number), pytest.raises(KeyboardInterrupt):
        mmx.train(*arguments, **options)
    return mmx.list_runs()[-1]
