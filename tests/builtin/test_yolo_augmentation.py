from importlib import import_module

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import_module("mmx.engine")
augmentation = import_module("mmx_yolo.augmentation")
HorizontalBoxes = import_module("mmdet.structures.bbox").HorizontalBoxes


def marked(label, **more):
    """A black image with one box, whose grey tells its label."""
    image = np.zeros((96, 128, 3), np.uint8)
    image[20:50, 30:90] = 60 * (label + 1)
    return {
        "img": image,
        "gt_bboxes": HorizontalBoxes(np.array([[30, 20, 90, 50]], np.float32)),
        "gt_bboxes_labels": np.array([label]),
        "gt_ignore_flags": np.array([label == 3]),
        "input_size": 128,
        "pad_value": 0,
        **more,
    }


def laid_out(seed, options, **stage):
    np.random.seed(seed)
    return augmentation.RandomLayout(**options)(marked(0, mix_results=[marked(n) for n in (1, 2, 3)], **stage))


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_boxes_follow_their_pixels(seed, progress):
    options = {"mosaic": 0.7, "stretch": 2, "flip_vertical": 0.5, "start_size": 0.5, "least_visible": 0}
    results = laid_out(seed, options, progress=progress)
    assert results["img"].shape[:2] == results["img_shape"]
    assert results["gt_ignore_flags"].tolist() == (results["gt_bboxes_labels"] == 3).tolist()
    for box, label in zip(results["gt_bboxes"].numpy(), results["gt_bboxes_labels"], strict=True):
        left, top, right, bottom = box.round().astype(int)
        assert (results["img"][top + 1 : bottom - 1, left + 1 : right - 1] == 60 * (label + 1)).all()
    area = results["gt_bboxes"].areas.numpy() @ (60 * (results["gt_bboxes_labels"] + 1))
    # Slivers under two pixels have no box.
    assert area == pytest.approx(results["img"][..., 0].sum(), rel=0.06, abs=240 * 2 * 100)


def test_without_any_change_the_box_is_exact():
    results = laid_out(0, {"mosaic": 0, "zoom": 1, "shift": 0, "flip": 1})
    weights = results["img"][..., 0] / results["img"][..., 0].sum()
    centre = [(weights * (place + 0.5)).sum() for place in np.indices(weights.shape)[::-1]]
    assert results["gt_bboxes"].centers[0].tolist() == pytest.approx(centre, abs=0.05)
    assert results["gt_bboxes"].numpy()[0, ::2].tolist() == [38, 98]


def mosaics(**stage):
    options = {"mosaic_until": 0.8, "full_epochs": 20}
    return sum(laid_out(seed, options, **stage)["gt_bboxes_labels"].any() for seed in range(100))


def test_mosaics_follow_the_runs_length_and_progress():
    assert mosaics(epochs=50, progress=0.79) > 90
    assert 12 < mosaics(epochs=5, progress=0.5) < 38
    assert mosaics(epochs=50, progress=0.8) == 0


def test_an_image_of_large_objects_begins_no_mosaic():
    def count(large_object, **changes):
        options = {"large_object": large_object}
        return sum(laid_out(seed, options, **changes)["gt_bboxes_labels"].any() for seed in range(20))

    # The box is 60 of 128 pixels long.
    assert count(0.46) == 0
    assert count(0.48) > 15
    assert count(0.46, gt_ignore_flags=np.array([True])) > 15


def test_images_grow_to_the_full_size():
    options = {"start_size": 0.5, "grow_until": 0.5}
    assert [len(laid_out(0, options, progress=p)["img"]) for p in (0, 0.25, 0.5, 1)] == [64, 96, 128, 128]


def test_aspect_ratios_vary_both_ways():
    options = {"mosaic": 0, "zoom": 1, "shift": 0, "stretch": 1.8}
    boxes = [laid_out(seed, options)["gt_bboxes"] for seed in range(100)]
    ratios = [float(box.widths / box.heights / 2) for box in boxes]
    assert 1 / 1.8 <= min(ratios) < 0.62 and 1.65 < max(ratios) <= 1.8


@pytest.mark.parametrize(("channels", "dtype"), [(3, np.uint8), (1, np.uint8), (3, np.float32)])
def test_colour_keeps_shape_and_type(channels, dtype):
    image = np.random.default_rng(0).integers(20, 180, (8, 8, channels)).astype(dtype)
    np.random.seed(0)
    changed = augmentation.RandomColour()({"img": image})["img"]
    assert (changed.shape, changed.dtype) == (image.shape, image.dtype) and not np.array_equal(changed, image)
    weak = augmentation.RandomColour(full_epochs=1000)({"img": image, "epochs": 1})["img"]
    np.testing.assert_allclose(weak, image, atol=4)
