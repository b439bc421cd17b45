import shutil
from pathlib import Path

import pytest

from support import TINY_CONFIG, cli, cli_json, mistake, write, write_classes


def test_train_then_test_the_latest_run(config, stripes, tmp_path):
    options = "--cfg-options", "optim_wrapper.optimizer.lr=1e-2", "model.backbone.dropout=0"
    trained = cli_json("train", config, "--data", stripes, "--work-dir", tmp_path / "run", *options, "--epochs", 1)
    assert {"split": "val", "simulated": False, "used_for_selection": True}.items() <= trained.items()
    assert cli_json("configs", "show", tmp_path / "run" / "config.json")["model"]["backbone"]["dropout"] == 0
    assert [run["status"] for run in cli_json("runs")["runs"]] == ["finished"]
    assert "finished" in cli("runs").stdout

    tested = cli("test", "--show")
    assert f"Using the latest run, {tmp_path / 'run'}" in tested.stderr
    assert tested.stdout.startswith("test split, 11 images: accuracy")
    assert f"Report: {tmp_path / 'run' / 'report.html'}" in tested.stdout
    assert {"accuracy", "macro_f1"} <= cli_json("test")["metrics"].keys()


def test_predict(trained, stripes):
    image = stripes / "test" / "down" / "1.png"
    (result,) = cli_json("predict", trained.run, image)["results"]
    assert (result["source"], result["label"]) == (str(image), "down")
    assert 0.5 < result["score"] <= 1
    assert result in [pytest.approx(each) for each in cli_json("predict", trained.run, image.parent)["results"]]


def test_listings():
    assert "fusar_aconvnet.py" in cli("configs").stdout
    assert "'AConvNet'" in cli("configs", "show", "mstar_aconvnet").stdout
    errors = {plugin["name"]: plugin["error"] for plugin in cli_json("plugins", "list")["plugins"]}
    assert errors.items() >= dict.fromkeys(["aconvnet", "core", "formats", "sar"]).items()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--data", "nowhere"], "'nowhere' doesn't exist"),
        (["--data", "demo:sar-ship"], "Did you mean 'sar-ships'"),
        (["--data-format", "folder"], "Did you mean 'folders'"),
        (["--time", "10"], "with a unit"),
        (["--epochs", "0"], "--epochs must be"),
        (["--device", "gpu"], "no device 'gpu'"),
        (["--cfg-options", "lr=0.1"], "Did you mean 'optim_wrapper.optimizer.lr'"),
        (["--cfg-options", "optim_wraper.optimizer.lr=0.1"], "Did you mean 'optim_wrapper.optimizer.lr'"),
        (["--cfg-options", "optim_wrapper.optimiser.lr=0.1"], "Did you mean 'optimizer'"),
        (["--cfg-options", "optim_wrapper.optimizer.weight_decy=0.1"], "Did you mean 'weight_decay'"),
        (["--cfg-options", "optim_wrapper.optimizer.lr=fast"], "takes a number"),
        (["--cfg-options", "model.backbone.droput=0.1"], "Did you mean 'dropout'"),
        (["--cfg-options", "model.bakbone.dropout=0.1"], "Did you mean 'backbone'"),
        (["--cfg-options", "model.backbone.type=AconvNett"], "Did you mean 'AConvNet'"),
        (["--cfg-options", "train_dataloader.batchsize=4"], "Did you mean 'batch_size'"),
        (["--cfg-options", "train_cfg.max_epoch=4"], "Did you mean 'max_epochs'"),
        (["--cfg-options", "param_scheduler.pct_strat=0.2"], "Did you mean 'pct_start'"),
        (["--cfg-options", "preprocess.chanels=3"], "Did you mean 'channels'"),
        (["--cfg-options", "data.val_fracton=0.3"], "Did you mean 'val_fraction'"),
        (["--cfg-options", "val_dataloader=None"], "must be a dict"),
        (["--cfg-options", "data.drop=[2S1]"], "Quote the words"),
        (["--cfg-options", "preprocess.mean=114"], "Divide it by 255"),
        (["--cfg-options", "train_dataloader.dataset.pipeline=[dict(type=Normalize)]"], "augmentation only"),
        (["--cfg-options", "default_hooks.loger.interval=1"], "Did you mean 'logger'"),
    ],
)
def test_mistakes_on_the_command_line(arguments, expected, config, stripes):
    assert expected in mistake("train", config, "--data", stripes, *arguments)
    assert cli_json("runs") == {"runs": []}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("model = dict(a=1 b=2)", "mine.py:7: syntax error"),
        ("model = undefined", "mine.py:7: NameError"),
        ("model = dict(backbone=dict(type='AConvNett'))", "model.backbone.type: no component is named 'AConvNett'"),
        ("param_schedular = []", "Did you mean 'param_scheduler'"),
    ],
)
def test_mistakes_in_a_config(line, expected, stripes, tmp_path):
    assert expected in mistake("train", write(tmp_path / "mine.py", TINY_CONFIG + line), "--data", stripes)
    assert cli_json("runs") == {"runs": []}


def test_mistakes_in_the_data(config, tmp_path):
    write_classes(tmp_path, {"across": 3, "down": 3})
    (tmp_path / "hollow").mkdir()
    assert "hollow: this class folder has no images" in mistake("train", config, "--data", tmp_path)
    write(tmp_path / "hollow" / "cut.png", (tmp_path / "down" / "0.png").read_bytes()[:300])
    assert "cut.png: can't be read as an image" in mistake("train", config, "--data", tmp_path)
    for name in ("hollow", "down"):
        shutil.rmtree(tmp_path / name)
    assert "one class" in mistake("train", config, "--data", tmp_path)
    assert cli_json("runs") == {"runs": []}


def test_other_mistakes():
    assert "Did you mean 'train'" in mistake("trian")
    Path("best.pt").touch()
    assert "add --weights" in mistake("train", "best.pt")
    assert "Did you mean 'fusar_aconvnet.py'" in mistake("train", "configs/fusar_aconvent.py")
    assert "--data PATH" in mistake("train", "mstar_aconvnet")
    assert "no run in work_dirs" in mistake("test")
