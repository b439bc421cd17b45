import math
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmx.config.loading import load_config
from mmx.data import Box, Sample
from mmx_features import filling, scaling
from mmx_features.cache import FeatureCache, Features, is_frozen
from mmx_features.mosaic import Mosaic, Piece
from mmx_features.scaling import Ladder, fit_to_time
from mmx_features.store import FeatureStore

# With a file's header, four fit into a megabyte.
VALUES = 120_000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MMX_CACHE_DIR", str(tmp_path))
    return tmp_path / "features"


def entry(number):
    return (torch.full((VALUES,), number, dtype=torch.bfloat16),)


def filled(store, numbers):
    for number in numbers:
        store.put(f"key{number}", entry(number))
    return store


def test_what_memory_cannot_hold_spills_to_disk_and_both_keep_their_limits(folder):
    store = filled(FeatureStore(0.5, 1), range(6))
    assert list(store.in_memory) == ["key0", "key1"]
    assert sum(path.stat().st_size for path in folder.glob("*/*")) <= 2**20
    for own in (store, FeatureStore(0, 1)):
        torch.testing.assert_close([own.get(f"key{number}") for number in range(4)], list(map(entry, range(4))))
        assert own.get("key4") is None and "key4" not in own


def test_the_files_that_went_unused_longest_make_room(folder):
    filled(FeatureStore(0, 1), range(4))
    for number in range(4):
        os.utime(folder / "ke" / f"key{number}", (number, number))
    FeatureStore(0, 1).get("key0")
    filled(FeatureStore(0, 1), (4, 5))
    assert sorted(path.name for path in folder.glob("*/*")) == ["key0", "key3", "key4", "key5"]


def test_a_kill_or_a_power_cut_leaves_nothing_that_is_believed(folder):
    filled(FeatureStore(0, 1), range(3))
    whole = (folder / "ke/key0").read_bytes()
    (folder / "ke/key0").write_bytes(whole[:1000])
    (folder / "ke/key1").write_bytes((folder / "ke/key1").read_bytes()[:-4096] + bytes(4096))
    (folder / "ke/key2").write_bytes(b"")
    (folder / "ke/.half.part").write_bytes(whole)
    os.utime(folder / "ke/.half.part", (0, 0))
    store = FeatureStore(0, 1)
    assert [store.get(f"key{number}") for number in range(3)] == [None] * 3
    filled(store, range(4))
    torch.testing.assert_close(FeatureStore(0, 1).get("key1"), entry(1))
    assert not (folder / "ke/.half.part").exists()


def test_a_folder_that_cannot_be_written_leaves_the_memory(folder):
    folder.write_text("a file")
    store = filled(FeatureStore(0.3, 1), range(2))
    assert ("key0" in store, "key1" in store) == (True, False)


def test_maps_of_other_shapes_share_a_batch_from_their_top_left():
    wide, tall, token = torch.rand(2, 3, 4), torch.rand(3, 1, 4), torch.rand(4)
    maps, tokens = Features.of([(wide, token), (tall, token)]).tensors
    assert maps.shape == (2, 3, 3, 4) and tokens.shape == (2, 4)
    assert torch.equal(maps[0, :2], wide) and torch.equal(maps[1, :, :1], tall)
    assert not maps[0, 2:].any() and not maps[1, :, 1:].any()


def test_the_key_follows_the_weights_the_config_and_the_input():
    from mmdet.models import ResNet

    backbone = ResNet(18, base_channels=4, stem_channels=4, frozen_stages=4)
    assert is_frozen(backbone) and not is_frozen(ResNet(18, base_channels=4, stem_channels=4, frozen_stages=3))
    image = torch.rand(3, 32, 64)

    def key(image=image, **config):
        return FeatureCache(backbone, config, FeatureStore(0, 0)).key(image)

    keys = [key(), key(image.flip(2)), key(image.reshape(3, 64, 32)), key(out_indices=[1])]
    assert keys[0] == key(image.clone(), pretrained="elsewhere")
    backbone.layer4[1].bn2.running_mean += 1
    assert len({*keys, key()}) == 5


@given(st.integers(0, 10**6), st.sampled_from([(16,), (8, 32)]), st.floats(0, 1))
def test_boxes_stay_on_their_features_in_a_mosaic(seed, strides, progress):
    rng = np.random.default_rng(seed)

    def piece(label):
        height, width = rng.integers(2, 7, 2) * 32
        x, y = rng.integers(width // 32 - 1) * 32, rng.integers(height // 32 - 1) * 32
        pixels = torch.zeros(height, width, 1)
        pixels[y : y + 32, x : x + 32] = label
        tensors = (*(pixels[::stride, ::stride] for stride in strides), torch.tensor([label]))
        return Piece(tensors, (height, width), np.array([[x, y, x + 32, y + 32, label, 0]], np.float32))

    mosaic = Mosaic(chance=0.7, until=0.8)
    groups = [[piece(label + 1) for label in range(1 + mosaic.others(progress, rng))] for _ in range(3)]
    (*maps, vectors), shape, tables = mosaic(groups, [rng] * 3)
    assert vectors.tolist() == [[1]] * 3
    for row, table in enumerate(tables):
        drawn = torch.zeros(*shape, 1)
        for left, top, right, bottom, label, _ in table.astype(int):
            drawn[top:bottom, left:right] = label
        assert all(own[row].equal(drawn[::stride, ::stride]) for own, stride in zip(maps, strides, strict=True))
        assert progress < 0.8 or len(table) == 1


@pytest.mark.parametrize(
    "first, further, room, wanted",
    [
        (math.inf, math.inf, math.inf, (1600, 40)),
        (650, 400, math.inf, (360, 40)),
        (130, 80, math.inf, (100, 30)),
        (65, 40, math.inf, (49, 16)),
        (1, 1, math.inf, (4, 16)),
        (650, 400, 200, (161, 40)),
        # With no time to keep, no image is left out.
        (math.inf, math.inf, 50, (100, 40)),
    ],
)
def test_the_time_goes_to_every_image_before_any_second_view(first, further, room, wanted, monkeypatch):
    computed = []
    monkeypatch.setattr(filling, "monotonic", lambda: len(computed))

    def compute(number):
        computed.append(number)
        return len(computed) <= room

    assert filling.Filling(compute, compute, first, further).run(100, 40, 1600, 4) == wanted


def test_a_ladder_follows_the_time_the_device_and_the_images():
    ladder = Ladder("preprocess.resize", 384, ((0, 256), (1, 384), (3, 512)), 640, most_zoom=1.5)
    assert [ladder.value(seconds, False, 1000) for seconds in (None, 0.1, 1, 2.9, 99)] == [384, 256, 384, 384, 512]
    assert [ladder.value(0.1, True, side) for side in (1000, 400, 300, 20)] == [640, 512, 384, 256]


@pytest.mark.parametrize(
    "device, seconds, side, box, wanted",
    [
        ("cpu", 1, 640, 100, (384, 12, True)),
        ("cpu", 5, 640, 30, (512, 12, True)),
        # Large objects get trained blocks first, and pixels later.
        ("cpu", 5, 640, 100, (384, 10, True)),
        ("cpu", 30, 640, 100, (512, 8, True)),
        # Small inputs leave the time to train blocks.
        ("cpu", 5, 200, 100, (320, 10, True)),
        ("cpu", 1, 640, 10, (640, 12, True)),
        ("cuda", 0.1, 640, 100, (512, 4, False)),
    ],
)
def test_what_the_accurate_detector_makes_of_its_time(device, seconds, side, box, wanted, monkeypatch):
    monkeypatch.setattr(scaling, "usable_cores", lambda: 1)
    monkeypatch.setattr("mmx.api.has_fast_bfloat16", lambda device: True)
    settings = load_config("detect_accurate", None)[1]
    settings["train_cfg"]["time"] = seconds
    sample = Sample("a.jpg", "a.jpg", boxes=[Box(0, 0, 0, box, box)], size=(side, side))
    fit_to_time(settings, SimpleNamespace(splits={"train": [sample]}), torch.device(device), {})
    frozen = settings["model"]["backbone"]["frozen_stages"]
    assert (settings["preprocess"]["resize"], frozen, settings["feature_cache"]["enabled"]) == wanted


@pytest.mark.parametrize("frozen", [[], ["backbone"]])
def test_a_backbone_that_is_asked_to_stay_frozen_is_cached_whole(frozen):
    settings = load_config("detect_accurate", None)[1]
    settings["train_cfg"].update(time=1e6, frozen=frozen)
    sample = Sample("a.jpg", "a.jpg", boxes=[Box(0, 0, 0, 100, 100)], size=(640, 640))
    fit_to_time(settings, SimpleNamespace(splits={"train": [sample]}), torch.device("cpu"), {})
    assert (settings["model"]["backbone"]["frozen_stages"] == 12) == bool(frozen)
