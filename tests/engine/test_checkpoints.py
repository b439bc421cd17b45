import json
from pathlib import Path

import pytest
import torch

import mmx
from support import write


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


@pytest.fixture
def edited(trained, tmp_path, monkeypatch):
    """Makes a checkpoint whose card has been changed, beside a module that shows whether it was imported."""
    write(tmp_path / "telltale.py", "open('ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)

    def make(edit):
        contents = torch.load(trained.checkpoint, weights_only=True)
        card = json.loads(contents["mmx"])
        edit(card)
        torch.save({**contents, "mmx": json.dumps(card)}, tmp_path / "edited.pth")
        return tmp_path / "edited.pth"

    yield make
    assert not Path("ran").exists()


def test_a_pickle_that_calls_a_function_is_refused(tmp_path):
    torch.save({"state_dict": Payload()}, tmp_path / "bad.pth")
    with pytest.raises(mmx.MmxError, match="can't open safely"):
        mmx.load(tmp_path / "bad.pth")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "neck",
    [
        {"type": "telltale.Neck"},
        {"type": "GlobalAveragePooling", "_scope_": "telltale"},
        {"type": "HuggingFaceClassifier"},
        {"nms": {"type": "__import__('telltale')"}},
    ],
)
def test_a_stored_config_can_name_only_safe_components(neck, edited):
    with pytest.raises(mmx.MmxError, match=r"edited\.pth"):
        mmx.load(edited(lambda card: card["settings"]["model"].update(neck=neck)))


def test_imports_and_other_files_are_dropped(edited):
    def edit(card):
        card["settings"]["custom_imports"] = {"imports": ["telltale"]}
        card["settings"]["model"]["init_cfg"] = {"type": "Pretrained", "checkpoint": "absent.pth"}

    assert mmx.load(edited(edit)).classes == ["across", "down"]


def test_a_newer_format_is_named(edited):
    with pytest.raises(mmx.MmxError, match="newer mmx"):
        mmx.load(edited(lambda card: card.update(format_version=999)))


def test_a_truncated_checkpoint_is_named(trained, tmp_path):
    with pytest.raises(mmx.MmxError, match="truncated"):
        mmx.load(write(tmp_path / "cut.pth", trained.checkpoint.read_bytes()[:5000]))
