import multiprocessing
import os
import signal
import subprocess
import sys

import pytest

import mmx
from mmx.engine.workers import Loader
from support import TINY_CONFIG, write

WORKERS = {"train_dataloader.num_workers": 1, "train_dataloader.persistent_workers": True}
PLUGIN = """
from mmx.plugins import Component, hookimpl

class Fussy:
    def __init__(self, fails=False):
        self.fails = fails

    def __call__(self, results):
        import multiprocessing
        if self.fails and multiprocessing.parent_process():
            raise ValueError("not in a worker")
        return results

@hookimpl
def mmx_components():
    return [Component("Fussy", Fussy, "Nothing", registry="TRANSFORMS")]
"""
IMPORTED = """
from mmengine.registry import TRANSFORMS

@TRANSFORMS.register_module()
class Idle:
    def __call__(self, results):
        return results
"""


def test_a_worker_ends_for_its_parent_alone():
    loader = Loader(range(9), num_workers=1, persistent_workers=True)
    assert len(list(loader)) == 9
    (worker,) = loader.workers
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(worker.pid, number)
    assert len(list(loader)) == 9
    worker.terminate()
    worker.join(60)
    assert worker.exitcode == 0
    loader.close()


def test_closing_ends_the_workers_in_the_middle_of_an_epoch_too():
    loader = Loader(range(9), num_workers=1, persistent_workers=True)
    next(batches := iter(loader))
    (worker,) = loader.workers
    loader.close()
    assert worker.exitcode == 0 and len(list(loader)) == 9
    batches.close()
    loader.close()


def test_persistent_workers_end_with_the_run(config, stripes):
    before = set(multiprocessing.active_children())
    mmx.train(config, data=stripes, cfg_options=WORKERS)
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.filterwarnings("error:Multi-processing start method")
def test_training_keeps_the_platforms_way_to_start_processes(config, stripes):
    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        mmx.train(config, data=stripes, epochs=1)
        assert multiprocessing.get_start_method() == "spawn"
    finally:
        multiprocessing.set_start_method(before, force=True)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "fails"), [("fork", True), ("spawn", False), ("forkserver", True)])
def test_the_command_ends_and_workers_have_the_plugins(method, fails, stripes, tmp_path):
    write(tmp_path / "beside.py", IMPORTED)
    steps = f'dict(type="Fussy", fails={fails}), dict(type="Idle"), dict(type="RandomPatch")'
    text = TINY_CONFIG.replace('dict(type="RandomPatch")', steps) + "custom_imports = dict(imports=['beside'])"
    script = f"import multiprocessing as m, mmx_cli.main as c; m.set_start_method({method!r}); c.main()"
    command = [sys.executable, "-c", script, "train", write(tmp_path / "config.py", text), "--data", stripes]
    command += ["--plugin", write(tmp_path / "plugins" / "fussy.py", PLUGIN), "--cfg-options"]
    command += [f"{key}={value}" for key, value in WORKERS.items()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 2 * fails and "Traceback" not in result.stderr, result.stderr
    assert result.stderr.rstrip().endswith("ValueError: not in a worker") == fails
