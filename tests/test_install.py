"""The package as users install it. Its environment borrows the dependencies of the one that runs the tests."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import mmx
from support import ROOT, write

pytestmark = pytest.mark.install


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy, so that no build leaves files in the checkout or picks up stale ones."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            shutil.copy(ROOT / name, write(folder / name, ""))
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Copy", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source_file_under_mmx_names(wheel, repository):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert all(name.startswith("mmx") for name in names)
    for folder, prefix in {"mmx": "mmx/", "cli": "", "plugins": "", "configs": "mmx_configs/"}.items():
        files = [path for path in (repository / folder).rglob("*") if path.is_file()]
        assert {prefix + path.relative_to(repository / folder).as_posix() for path in files} <= names


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_both_commands_run_from_an_empty_folder(route, wheel, repository, tmp_path):
    venv.create(tmp_path)
    python, command = tmp_path / "bin" / "python", tmp_path / "bin" / "mmx"
    source = wheel if route == "wheel" else f"git+{repository.as_uri()}"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source)
    write(next(tmp_path.glob("lib/*/site-packages")) / "borrowed.pth", sysconfig.get_path("purelib"))
    assert run(python, "-c", "import mmx; print(mmx.__file__)").startswith(str(tmp_path))

    trained = json.loads(run(command, "train", "configs/fusar_aconvnet.py", "--json"))
    tested = json.loads(run(command, "test", "--show", "--json"))
    assert trained["simulated"] and tested["simulated"]
    assert tested["metrics"]["accuracy"] >= 0.9
    assert "simulated" in Path(tested["report"]).read_text()


def test_our_yolos_equal_ultralytics_own(tmp_path):
    venv.create(tmp_path)
    python = tmp_path / "bin" / "python"
    write(next(tmp_path.glob("lib/*/site-packages")) / "borrowed.pth", sysconfig.get_path("purelib"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "ultralytics==8.4.190")
    run(sys.executable, "-m", "pip", "--python", python, "install", "psutil", "requests")
    script, own_settings = ROOT / "tools" / "ultralytics_parity.py", {"YOLO_CONFIG_DIR": str(tmp_path)}
    output = run(sys.executable, script, python, "--models", "yolov8n,yolov10n,yolov10m", env=os.environ | own_settings)
    rows = re.findall(r"([\d,]+) parameters against ([\d,]+);.* differ by (\S+), boxes by (\S+)", output)
    assert len(rows) == 3
    assert all(ours == theirs and float(raw) < 1e-4 and float(boxes) < 0.01 for ours, theirs, raw, boxes in rows)


@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_a_deployment_machine_predicts_with_the_merge(format, wheel, trained_detector, shapes, tmp_path):
    merge = {"postprocess": "crosswalk_merge", "cfg_options": {"postprocess.0.rule": "published"}}
    exported = mmx.export(trained_detector.run, format=format, out=tmp_path / "export", **merge)
    venv.create(tmp_path / "env")
    pip = sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"
    run(*pip, "install", "-r", exported.requirements)
    run(*pip, "install", "--no-deps", wheel)
    installed = {path.name.split("-")[0].lower() for path in tmp_path.glob("env/lib/*/site-packages/*.dist-info")}
    assert "opencv_python_headless" in installed and not {"torch", "mmengine", "opencv_python"} & installed

    command = tmp_path / "env/bin/mmx", "predict", exported.path.parent, shapes / "images/val", "--conf", 0.002
    results = json.loads(run(*command, "--json", "--out", tmp_path / "out", "--crops"))["results"]
    expected = mmx.load(trained_detector.run, **merge).predict(shapes / "images/val", 0.002)
    assert [len(item["detections"]) for item in results] == [len(item.detections) for item in expected]
    assert max(len(item["detections"]) for item in results) == 2 and len(list(tmp_path.glob("out/drawn/*"))) == 8
