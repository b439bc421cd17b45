"""Whether a foundation backbone suits the data, the time and the machine: by rules, or else by a short trial."""

import math
from collections import Counter
from collections.abc import Sequence
from time import monotonic
from typing import Any

from mmx.api import (
    Advice,
    DownloadError,
    Preprocess,
    Sample,
    Settings,
    Situation,
    clock,
    count,
    section,
    starting_model,
)
from mmx_features.cache import FeatureCache
from mmx_features.feeding import views_of
from mmx_features.probing import Rows, cell_rows, image_rows, probe_score
from mmx_features.settings import SECTION, CacheSettings
from mmx_features.store import FeatureStore
from mmx_features.views import BoxedViews, CachedViews

# No processor computes an image's features in less, so nothing needs to be downloaded to tell.
_LEAST_SECONDS = 0.005
# The share of the training images that must get their features.
_LEAST_COVERED = 0.8
# The trial's share of the time, and its limits in images and classes.
_TRIAL_SHARE, _LEAST_IMAGES, _MOST_IMAGES, _MOST_CLASSES = 0.03, 40, 96, 8
# The fallback's backbone goes on to learn from the data, so a frozen one must lead it by this much.
_LEAST_LEAD = 0.17
# With one label for each image the trial can't resolve a lead, so a good score counts unless it is behind.
_GOOD_SCORE, _MOST_LAG = 0.8, 0.02


def advise(situation: Situation) -> Advice:
    if situation.device.type != "cpu":
        return Advice(True, "a GPU can train its large backbone")
    options = section(situation.settings, SECTION, CacheSettings)
    images, seconds = len(situation.dataset.splits["train"]), situation.seconds * options.first_share
    if images * _LEAST_SECONDS > seconds:
        return Advice(False, f"the time is too short for the features of {count(images, 'image')}")
    began = monotonic()
    # The run finds these features on disk.
    model, views = _backbone_views(situation, situation.settings, FeatureStore(0, options.disk_mb))
    channels = section(situation.settings, "preprocess", Preprocess).channels
    each = views.cache.seconds_for(views.view(0)[0].shape, channels)
    if _LEAST_COVERED * images * each > seconds - (monotonic() - began):
        return Advice(False, f"the time is too short for its features, which would take {clock(images * each)}")
    has_boxes, learns = isinstance(views, BoxedViews), any(own.requires_grad for own in model.backbone.parameters())
    if math.isfinite(seconds) and learns and not has_boxes:
        return Advice(True, "the time allows for training its large backbone")
    try:
        others = _backbone_views(situation, situation.fallback, FeatureStore(0, 0))[1]
    except DownloadError:
        return Advice(True, "the other recipe's weights can't be downloaded")
    most = int(min(max(_TRIAL_SHARE * situation.seconds / each, _LEAST_IMAGES), _MOST_IMAGES))
    tried = _of_common_classes(views.samples)[:most]
    own, other = (probe_score([_rows(side, number) for number in tried]) for side in (views, others))
    scores = (
        f"in a trial on {count(len(tried), 'image')}, its features scored {own:.0%} and the fast recipe's {other:.0%}"
    )
    if _leads(own, other, has_boxes):
        return Advice(True, scores)
    return Advice(False, f"{scores}, and a frozen backbone needs a clear lead")


def _leads(own: float, other: float, has_boxes: bool) -> bool:
    if not has_boxes and own >= max(_GOOD_SCORE, other - _MOST_LAG):
        return True
    return own - other > _LEAST_LEAD


def _backbone_views(situation: Situation, settings: Settings, store: FeatureStore) -> tuple[Any, CachedViews]:
    model: Any = starting_model(settings, situation.dataset)[0]
    cache = FeatureCache(model.backbone, settings["model"]["backbone"], store)
    return model, views_of(settings, situation.dataset, "train", cache, model, CacheSettings())


def _of_common_classes(samples: Sequence[Sample]) -> list[int]:
    """A few images can't teach many classes."""
    frequency = Counter(label for sample in samples for label in set(sample.labels) if label >= 0)
    common = {label for label, _ in frequency.most_common(_MOST_CLASSES)}
    return [number for number, sample in enumerate(samples) if common.intersection(sample.labels)]


def _rows(views: CachedViews, number: int) -> Rows:
    view, cached = views.view(number)
    features = views.cache.finished(cached)
    if isinstance(views, BoxedViews):
        return cell_rows(features, view.shape, view.target)
    return image_rows(features, views.samples[number].label)
