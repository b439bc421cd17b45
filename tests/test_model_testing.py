import shutil

import pytest

import mmx
from support import write_classes


def test_scores_the_test_split(trained):
    result = mmx.test(trained.run)
    assert (result.split, result.images, result.used_for_selection) == ("test", 11, False)
    assert result.metrics["accuracy"] == 1


def test_the_carved_split_is_found_again(trained):
    result = mmx.test(trained.run, split="val")
    assert (result.images, result.metrics, result.used_for_selection) == (trained.images, trained.metrics, True)


def test_without_a_test_split_it_scores_validation_and_says_so(config, tmp_path):
    result = mmx.test(mmx.train(config, data=write_classes(tmp_path, {"across": 8, "down": 8}), epochs=1).run)
    assert (result.split, result.used_for_selection) == ("val", True)
    assert any("also chose the checkpoint" in note for note in result.notes)


def test_classes_are_matched_by_name(trained, tmp_path):
    result = mmx.test(trained.run, data=write_classes(tmp_path, {"a stranger": 2, "down": 4}, key="other"))
    assert (result.images, result.metrics["accuracy"]) == (4, 1)
    assert [row.f1 for row in result.scores.per_class] == [None, 1]
    assert any("Left out 2 images" in note and "a stranger" in note for note in result.notes)


def test_a_moved_checkpoint_works_alone(trained, stripes, tmp_path):
    moved = shutil.copy(trained.checkpoint, tmp_path / "model.pth")
    assert mmx.test(moved, show=True).metrics == mmx.test(trained.run).metrics
    images = [stripes / "test" / name / "0.png" for name in ("down", "across")]
    assert [prediction.label for prediction in mmx.load(moved).predict(images)] == ["down", "across"]


def test_a_config_with_a_checkpoint(trained, config):
    assert mmx.test(trained.checkpoint, config=config).metrics["accuracy"] == 1
    with pytest.raises(mmx.MmxError, match="another network than the config"):
        mmx.test(trained.checkpoint, config="mstar_aconvnet")


def test_an_unknown_split(trained):
    with pytest.raises(mmx.MmxError, match="Did you mean 'test'"):
        mmx.test(trained.run, split="tset")
