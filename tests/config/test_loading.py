import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmx import MmxError
from mmx.config.checking import check_components
from mmx.config.find import find_config
from mmx.config.fitting import parse_duration
from mmx.config.loading import load_config
from mmx.config.overrides import apply_overrides, parse_overrides, value_at
from mmx.config.reading import read_config
from mmx.config.sections import section
from mmx.config.stored import from_stored, to_stored
from mmx.data.settings import DataSettings
from mmx.preprocess import Preprocess
from support import TINY_CONFIG, write

plain_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text("abc") | st.integers(), inner),
    max_leaves=8,
)


def test_a_shipped_config_has_three_names():
    assert (
        len({find_config(name) for name in ("mstar_aconvnet", "configs/mstar_aconvnet.py", "mmx::mstar_aconvnet")}) == 1
    )


def test_a_copy_of_a_shipped_config_works_anywhere(tmp_path):
    copy = write(tmp_path / "copy.py", find_config("fusar_aconvnet").read_bytes())
    assert load_config(copy)[1] == load_config("fusar_aconvnet")[1]


def test_a_config_saved_on_windows(config, tmp_path):
    saved = write(tmp_path / "saved.py", "\ufeff" + TINY_CONFIG.replace("\n", "\r\n"))
    assert load_config(saved)[1] == load_config(config)[1]


def test_openmmlab_configs_as_bases(tmp_path):
    config = write(tmp_path / "mine.py", "_base_ = 'mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py'")
    assert read_config(config)["model"]["type"] == "RTMDet"


@given(plain_data)
def test_a_stored_config_comes_back_the_same(value):
    assert from_stored(json.loads(json.dumps(to_stored(value)))) == value


def test_a_section_takes_numpys_numbers():
    written = {"crop": np.int64(8), "pad": np.float32(0.5), "mean": np.full(3, 0.25), "std": (np.float64(1),) * 3}
    expected = Preprocess(crop=8, pad=0.5, mean=[0.25] * 3, std=(1, 1, 1))
    assert section({"preprocess": written}, "preprocess", Preprocess) == expected


@pytest.mark.parametrize(
    ("kind", "written", "said"),
    [
        (Preprocess, {"crop": 8.5}, "preprocess.crop must be None or 1 to 16384 pixels, not 8.5."),
        (DataSettings, {"val_fraction": "a"}, "key.val_fraction can't be 'a': expected float, got str."),
        (DataSettings, {"rename": ["a"]}, "expected dict | None, got list. Write it as in dict(old='new')."),
    ],
)
def test_a_wrong_type_in_a_section(kind, written, said):
    with pytest.raises(MmxError) as raised:
        section({"key": written}, "key", kind)
    assert str(raised.value).endswith(said)


def test_code_is_never_stored():
    with pytest.raises(MmxError, match=r"model\.act is"):
        to_stored({"model": {"act": print}})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("false", False),
        ("None", None),
        ("[a,b]", ["a", "b"]),
        ("8,16", (8, 16)),
        ("dict(type=SGD,lr=1)", {"type": "SGD", "lr": 1}),
        ("../my data", "../my data"),
        ("exit()", "exit()"),
    ],
)
def test_override_values(text, value):
    assert parse_overrides([f"key={text}"]) == {"key": value}


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("3m", 180), ("1.5h", 5400), ("1h 30 min", 5400)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def test_settings_that_nothing_reads_are_named(tmp_path, capsys):
    lines = "optimizer = dict(type='Adam')\nbatch_size = 77\nmeans = [0.5]\npreprocess = dict(mean=means)"
    load_config(write(tmp_path / "mine.py", TINY_CONFIG + lines))
    assert "mmx reads none of optimizer, batch_size." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "", "it is empty"),
        ("a.yml", "# Nothing yet\n", "it is empty"),
        ("a.json", " \n", "it is empty"),
        ("a.json", "[1]", "it holds a list"),
        ("a.yaml", "model", "it holds a single value"),
        ("a.yaml", "1: 2", "its key 1 is not a name"),
        ("a.yaml", "_base_:", "_base_ must be"),
    ],
)
def test_a_config_that_is_no_mapping(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    (tmp_path / "child.py").write_text(f"_base_ = {name!r}")
    for config in (name, "child.py"):
        with pytest.raises(MmxError, match=f"{name}: {cause}"):
            load_config(tmp_path / config)


def test_a_layers_dotted_name_is_one_key_of_custom_keys():
    where = "optim_wrapper.paramwise_cfg.custom_keys"
    known, new = f"{where}.backbone.network.blocks.1.lr_mult", f"{where}.backbone.network.blocks.3.lr_mult"
    overrides = {known: 0.5, new: 0.4, f"{where}.backbone.lr_mult": 0.3, f"{where}.neck.top_down": {"decay_mult": 0}}
    settings = {"optim_wrapper": {"paramwise_cfg": {"custom_keys": {"backbone.network.blocks.1": {"lr_mult": 0.1}}}}}
    apply_overrides(settings, overrides)
    assert value_at(settings, where) == {
        "backbone": {"lr_mult": 0.3},
        "backbone.network.blocks.1": {"lr_mult": 0.5},
        "backbone.network.blocks.3": {"lr_mult": 0.4},
        "neck.top_down": {"decay_mult": 0},
    }
    assert value_at(settings, known) == 0.5
    apply_overrides(settings, {f"{where}.backbone": 0.5})
    with pytest.raises(MmxError, match=r"custom_keys\.backbone takes a dict"):
        check_components(settings)
