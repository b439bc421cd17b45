"""The package as users install it. Its environment borrows the dependencies of the one that runs the tests."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import mmx
from mmx.authoring.scaffolding import KINDS
from support import ROOT, edit, write

pytestmark = pytest.mark.install


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def committed(folder):
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Copy", cwd=folder)
    return folder


def environment(folder, source):
    """Its `python` and `mmx`."""
    venv.create(folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-deps", source)
    write(next(folder.glob("lib/*/site-packages")) / "borrowed.pth", str(Path(pytest.__file__).parents[1]))
    return folder / "bin/python", folder / "bin/mmx"


def give_uv_pips_index(monkeypatch):
    command = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    if address := os.environ.get("PIP_INDEX_URL") or subprocess.run(command, capture_output=True, text=True).stdout:
        monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ.get("UV_DEFAULT_INDEX", address.strip()))


def refused(*command, code=2):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == code and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy, so that no build leaves files in the checkout or picks up stale ones."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            shutil.copy(ROOT / name, write(folder / name, ""))
    return committed(folder)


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
    python, command = environment(tmp_path, wheel if route == "wheel" else f"git+{repository.as_uri()}")
    assert run(python, "-c", "import mmx; print(mmx.__file__)").startswith(str(tmp_path))

    # Both routes install the same code, so one shows what the whole training reaches.
    short = ["--epochs", 1] * (route == "git")
    trained = json.loads(run(command, "train", "configs/fusar_aconvnet.py", *short, "--json"))
    tested = json.loads(run(command, "test", "--show", "--json"))
    assert trained["simulated"] and tested["simulated"]
    assert short or tested["metrics"]["accuracy"] >= 0.9
    assert "simulated" in Path(tested["report"]).read_text()


# Between them, these use every direct dependency but psycopg, which needs a server, and the hub, which needs a network.
ON_OLDEST_RELEASES = (
    *("data/test_images.py", "data/test_tiff.py", "metrics", "inference/test_metadata.py"),
    *("builtin/test_timm.py", "builtin/test_timm_weights.py"),
    "cli/test_commands.py::test_train_then_test_the_latest_run",
    "cli/test_commands.py::test_listings",
    *("builtin/test_yolo.py", "builtin/test_serve.py"),
    "evaluation/test_page.py",
    "datatools/test_label.py::test_heic_photos_are_read_upright_and_written_as_jpeg",
    "exporting/test_export.py::test_a_classifiers_export",
    "exporting/test_export.py::test_a_stored_detector_exports_to_ncnn_for_that_release_or_later",
    "tuning/test_tune.py::test_the_best_config_repeats_the_best_trial_and_the_study_goes_on",
)


def test_the_declared_lower_bounds_work(wheel, tmp_path, monkeypatch):
    give_uv_pips_index(monkeypatch)
    python, _ = environment(tmp_path / "env", wheel)
    declared = list(map(Requirement, next(distributions(path=[str(wheel)])).requires))
    extras = [{"extra": extra} for extra in ("heic", "ncnn", "openvino", "postgresql", "serve")]
    direct = [item for item in declared if not item.marker or any(map(item.marker.evaluate, extras))]
    transformers = next(item for item in declared if item.name == "transformers")
    for item in (*direct, transformers):
        item.marker = None
    # These are borrowed: torch takes gigabytes, and OpenCV's build has to suit the machine.
    borrowed = "".join(f"{name}; sys_platform == 'none'\n" for name in ("torch", "torchvision", "opencv-python"))
    install = Path(sys.executable).with_name("uv"), "pip", "install", "--python", python
    install += "--resolution", "lowest-direct", "--overrides", write(tmp_path / "borrowed.txt", borrowed)
    run(*install, *direct)

    bound = next(iter(next(item for item in direct if item.name == "timm").specifier)).version
    assert run(python, "-c", "import importlib.metadata as m; print(m.version('timm'))") == f"{bound}\n"
    run(python, "-c", "import psycopg; from huggingface_hub import hf_hub_download, try_to_load_from_cache")
    # A borrowed package may declare a pytest plugin that its oldest release lacks.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    tests = [ROOT / "tests" / name for name in ON_OLDEST_RELEASES]
    # That one writes a 12-bit TIFF, which older imagecodecs only reads.
    tests += ["-k", "not test_the_headers_depth_holds_for_a_dark_picture"]
    testing = python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "tests"
    run(*testing, *tests)

    # Last, since it lifts the hub and safetensors above their own bounds.
    run(*install, transformers)
    run(*testing, ROOT / "tests/builtin/test_huggingface.py::test_boxes_and_loss_are_those_of_transformers")


@pytest.mark.parametrize(
    ("release", "models"),
    [
        ("8.4.190", "yolov8n,yolov10n,yolov10m,yolov10n-varied,yolo11n,yolo11l,yolo26n,yolo26n-varied"),
        ("8.4.20", "yolov8n,yolo11n"),
    ],
)
def test_our_yolos_equal_ultralytics_own(release, models, tool, tmp_path):
    python, _ = environment(tmp_path, f"ultralytics=={release}")
    run(sys.executable, "-m", "pip", "--python", python, "install", "psutil", "requests")
    found = tool("bench.parity").differences(python, tmp_path, models.split(","))
    assert len(found) == len(models.split(","))
    assert all(own.parameters == 0 and own.raw < 1e-4 and own.boxes < 0.01 for own in found)


@pytest.mark.parametrize("format", ["onnx", "openvino"])
@pytest.mark.usefixtures("each_network_traced_once")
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


def test_plugins_from_new_to_uninstall(wheel, repository, few_shapes, tmp_path):
    python, command = environment(tmp_path / "env", wheel)
    folders = {kind: Path(f"my_{kind}").absolute() for kind in KINDS}
    run(
        python, "-c", f"import mmx.authoring.scaffolding as s; [s.new_plugin(f'my_{{kind}}', kind) for kind in {KINDS}]"
    )
    # The installer runs in an empty folder, so this is never imported.
    write(Path("pip.py"), "raise SystemExit('ran')")
    sources = {**folders, "neck": f"git+{committed(folders['neck']).as_uri()}", "eca": repository / "examples/mmx-eca"}
    added = json.loads(run(command, "plugins", "install", *sources.values(), "--json"))
    origins = {plugin["name"]: plugin["origin"] for plugin in added["plugins"]}
    assert len(origins) == 9 and added["problems"] == [] and origins["my_neck"].startswith(sources["neck"])

    tests = [folder / "tests" for folder in (*folders.values(), sources["eca"])]
    assert "11 passed" in run(python, "-m", "pytest", "-c", os.devnull, "--rootdir", ".", *tests)
    assert "320 pixels, 10 epochs" in run(command, "my-command")
    quickly = {"epochs": 1, "imgsz": 64, "weights": "none"}
    trainings = [(f"my_{kind}.py", None if kind in ("head", "format") else str(few_shapes)) for kind in KINDS]
    run(python, "-c", f"import mmx; [mmx.train(config, data=data, **{quickly}) for config, data in {trainings}]")
    exported = json.loads(run(command, "export", "work_dirs/my_block", "--json"))["path"]
    image = few_shapes / "images/val/1.png"
    assert json.loads(run(command, "predict", exported, image, "--postprocess", "my_postprocessor", "--json"))[
        "results"
    ]

    names = [name for name in origins if name != "my_neck"]
    assert len(json.loads(run(command, "plugins", "uninstall", *names, sources["neck"], "--json"))["removed"]) == 9
    assert "my_" not in run(command, "plugins", "list")
    assert f"mmx plugins install {folders['block']}" in refused(command, "predict", "work_dirs/my_block", image)
    assert json.loads(run(command, "predict", exported, image, "--json"))["results"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_install_keeps_torch_and_says_what_is_wrong(installer, wheel, tmp_path, monkeypatch):
    python, command = environment(tmp_path / "env", wheel)
    if installer == "uv":
        # As uv makes it, the environment has no pip.
        write(next(tmp_path.glob("env/lib/*/site-packages")) / "no_pip.pth", "import sys; sys.modules['pip'] = None")
        monkeypatch.setenv("UV", str(Path(sys.executable).with_name("uv")))
        give_uv_pips_index(monkeypatch)
    run(command, "plugins", "new", "greedy", "--kind", "command")
    project = Path("greedy/pyproject.toml")
    edit(project, "dependencies = []", 'dependencies = ["mmengine<0.10"]')
    assert "would replace mmengine" in refused(command, "plugins", "install", "greedy")
    assert run(python, "-c", "import importlib.metadata as m; print(m.version('mmengine'))") == "0.10.7\n"

    edit(project, '"mmengine<0.10"', "")
    edit(Path("greedy/mmx_greedy/__init__.py"), "MMX_CONTRACT = 1", "import absent_module")
    assert "No module named 'absent_module'" in refused(command, "plugins", "install", "-e", "greedy", code=1)
    assert "is part of mmx" in refused(command, "plugins", "uninstall", "yolo")
    assert run(command, "plugins", "uninstall", "greedy") == "Removed mmx-greedy\n"
