from collections import Counter

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier

import mmx
from mmx.data import read_image
from mmx.data.opening import open_dataset
from mmx_sar.simulation import simulate_ship
from support import real_data, save, scene, write


def phoenix(planes, target="t72_tank", serial="132", depression=17):
    fields = {"NumberOfRows": planes.shape[1], "NumberOfColumns": planes.shape[2], "PhoenixHeaderLength": "00400"}
    fields |= {"TargetType": target, "TargetSerNum": serial, "DesiredDepression": depression}
    lines = [
        "",
        "[PhoenixHeaderVer01.04]",
        *(f"{key}= {value}" for key, value in fields.items()),
        "[EndofPhoenixHeader]",
    ]
    return "\n".join(lines).ljust(400).encode() + planes.astype(">f4").tobytes()


def counts(dataset, split):
    return Counter(dataset.classes[sample.label] for sample in dataset.splits[split])


def test_a_raw_file_gives_magnitude_and_phase(tmp_path):
    planes = np.random.default_rng(0).random((2, 5, 7), np.float32)
    assert np.array_equal(read_image(write(tmp_path / "HB1.015", phoenix(planes))), planes.transpose(1, 2, 0))
    with pytest.raises(mmx.MmxError, match=r"cut\.015.*a chip of 5 x 7 needs"):
        read_image(write(tmp_path / "cut.015", phoenix(planes)[:-1]))


def test_headers_decide_and_previews_are_not_counted_twice(tmp_path):
    folder = tmp_path / "TEST" / "15_DEG" / "T72" / "SN_132"
    write(folder / "HB1.015", phoenix(np.ones((2, 4, 4)), depression=15))
    save(scene(1), folder / "HB1.JPG")
    write(folder / "HB2.015", phoenix(np.ones((2, 4, 4)), depression=17))
    write(folder / "HB3.015", phoenix(np.ones((2, 4, 4)), serial="812"))
    splits = open_dataset(tmp_path).splits
    assert {name: [sample.name[-7:] for sample in samples] for name, samples in splits.items()} == {
        "train": ["HB2.015"],
        "test": ["HB1.015"],
    }


def test_trains_on_magnitude_and_phase(config, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(6):
        write(tmp_path / f"HB{index}.015", phoenix(rng.random((2, 90, 90)), "t72" if index % 2 else "d7_bulldozer"))
    result = mmx.train(config, data=tmp_path, epochs=1, cfg_options={"preprocess.channels": 2})
    model = mmx.load(result.run)
    assert (model.classes, model.settings["model"]["backbone"]["in_channels"]) == (["D7", "T72"], 2)


def test_the_real_cds_give_the_papers_counts():
    dataset = open_dataset(real_data("mstar"))
    assert (len(dataset.classes), len(dataset.splits["test"]), dataset.problems) == (10, 2425, [])
    assert (counts(dataset, "train")["BMP2"], counts(dataset, "test")["T72"]) == (233, 196)


def test_the_real_raw_files():
    dataset = open_dataset(real_data("mstar-raw"))
    assert counts(dataset, "train") == {"BMP2": 1, "BTR70": 1, "T72": 1}
    for sample in dataset.splits["train"]:
        chip = read_image(sample.path)
        assert chip.shape == (128, 128, 2) and chip.min() >= 0 and 6 < chip[..., 1].max() < 2 * np.pi


def test_the_simulation_is_seeded():
    assert np.array_equal(*(simulate_ship("Tanker", np.random.default_rng(1)) for _ in range(2)))


def test_a_linear_classifier_fails_on_the_demo():
    dataset = open_dataset("demo:sar-ships")
    assert dataset.simulated
    train, test = (
        ([read_image(sample.path)[20:-20, 20:-20].ravel() / 255 for sample in samples], [s.label for s in samples])
        for samples in (dataset.splits["train"], dataset.splits["test"])
    )
    accuracies = [RidgeClassifier(alpha).fit(*train).score(*test) for alpha in (1, 30, 1000)]
    assert 0.25 < max(accuracies) < 0.6
