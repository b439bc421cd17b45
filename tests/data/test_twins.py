import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from mmx.data import twins
from mmx.data.fingerprints import fingerprint
from support import real_data, scene


def recompressed(image, quality):
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def hue_turned(image):
    pixels = np.array(image.convert("HSV"))
    pixels[..., 0] += 128
    return Image.frombytes("HSV", image.size, pixels.tobytes()).convert("RGB")


def pairs(images):
    found = twins.find_twins({f"{index:05}": fingerprint(np.atleast_3d(image)) for index, image in enumerate(images)})
    return {(int(first), int(second)) for first, others in found.items() for second in others if first < second}


@pytest.fixture(scope="module")
def photos():
    return [Image.open(path).convert("RGB") for path in sorted(real_data("flowers").glob("val/*/*"))[::10]]


@pytest.mark.parametrize(
    "change",
    [
        ImageOps.mirror,
        ImageOps.flip,
        ImageOps.grayscale,
        hue_turned,
        lambda image: image.transpose(Image.Transpose.ROTATE_90),
        lambda image: image.resize((128, 96)),
        lambda image: recompressed(image, 25),
        lambda image: np.asarray(image).astype(np.uint16) * 16,
        lambda image: recompressed(ImageOps.mirror(ImageEnhance.Brightness(image).enhance(0.6)).reduce(2), 60),
    ],
)
def test_copies_are_found_and_nothing_else(change, photos):
    assert pairs([*photos, *map(change, photos)]) == {(index, index + len(photos)) for index in range(len(photos))}


def test_a_fixed_camera_with_another_object_is_no_copy(photos):
    frames = [photos[0].copy() for _ in range(6)]
    for index, frame in enumerate(frames):
        frame.paste(photos[index + 1].resize((48, 48)), (30 * index, 100))
    assert pairs(frames) == set()


def test_plain_and_patterned_pictures_are_no_copies():
    rng = np.random.default_rng(0)
    weave = [rng.normal(128, 10, (96, 96)) + 80 * np.sin(np.arange(96) / 2) for _ in range(10)]
    flat = [np.full((40 + value, 50, 3), value, np.uint8) for value in (0, 77, 78, 255)]
    assert pairs([*weave, *flat]) == set()


def test_a_set_full_of_one_scene_has_no_copies_but_real_ones():
    rng = np.random.default_rng(0)
    shots = [np.asarray(scene("part")) + rng.normal(0, 6, (96, 96, 3)) for _ in range(60)]
    assert pairs([*shots, shots[7][:, ::-1]]) == {(7, 60)}


def test_the_trees_find_what_all_pairs_find(monkeypatch):
    images = [scene(index) for index in range(600)]
    images += [recompressed(ImageOps.mirror(image), 80) for image in images[:100]]
    expected = {(index, index + 600) for index in range(100)}
    assert pairs(images) == expected
    monkeypatch.setattr(twins, "_LEAF", 20)
    assert pairs(images) == expected
