"""Puts cached features in the place of a run's images."""

import copy
import math
from dataclasses import replace
from typing import Any

from mmx.api import (
    Dataset,
    Feed,
    MmxError,
    Preprocess,
    Settings,
    build_loader,
    change,
    count,
    filling_later,
    from_each_class,
    log,
    on_main,
    section,
)
from mmx_features.cache import FeatureCache, is_frozen
from mmx_features.filling import Filling
from mmx_features.mosaic import Mosaic
from mmx_features.settings import SECTION, CacheSettings
from mmx_features.store import FeatureStore
from mmx_features.views import BoxedViews, CachedViews

# Without --time, a view is drawn about so often.
_EPOCHS_FOR_VIEW = 6


def feed(settings: Settings, dataset: Dataset, model: Any, seconds: float) -> Feed | None:
    """Writes what it chose into the settings, so a run that is resumed draws from the same views."""
    options = section(settings, SECTION, CacheSettings)
    if not options.enabled:
        return None
    if not is_frozen(model.backbone):
        log.info("The whole backbone trains, so its features are not cached. --freeze backbone would allow that.")
        return None
    if getattr(model.data_preprocessor, "batch_augments", None):
        raise MmxError(f"Batch augmentations such as Mixup need pixels. Remove them, or {SECTION}, from the config.")
    cache = FeatureCache(
        model.backbone, settings["model"]["backbone"], FeatureStore(options.memory_mb, options.disk_mb)
    )
    training, validation = (views_of(settings, dataset, split, cache, model, options) for split in ("train", "val"))
    images, validated = len(training), len(validation)
    loop = settings["train_cfg"]
    run = {
        "images": images + validated,
        "side": section(settings, "preprocess", Preprocess).size,
        "time": loop.get("time"),
        "epochs": loop.get("epochs") or loop["max_epochs"],
    }
    fitting = on_main(lambda: _fill(training, validation, _as_fitted(options, run), run["epochs"], seconds))
    training.use(fitting[0])
    if options.views is None:
        settings[SECTION]["fitted"] = {**run, "views": fitting[0] / images, "validated": fitting[1] / validated}
    cache.attach(model)
    if settings["train_dataloader"].get("num_workers"):
        # Each would hold a copy of the cache, and there is nothing for them to decode.
        change(settings["train_dataloader"], "train_dataloader", "num_workers", 0)
        for key in ("persistent_workers", "prefetch_factor", "timeout"):
            settings["train_dataloader"].pop(key, None)

    remarks, noun = [], "training tile" if settings["preprocess"].get("tile") else "training image"
    if len(training) < images:
        fix = "Give more --time" if seconds < math.inf and options.views is None else f"Raise {SECTION}.views"
        if options.views is None and not _all_kept(training):
            fix = f"Raise {SECTION}.disk_mb, or free some disk space"
        remarks.append(f"Only {len(training):,} of the {images:,} {noun}s have features and are used. {fix}.")
        log.warning(remarks[-1])
    elif not _all_kept(training):
        log.warning(f"Some features don't fit {SECTION}.memory_mb and disk_mb, and are computed at each use.")
    else:
        log.info(f"Cached the features of {count(fitting[0], 'view')} of {count(images, noun)}")
    return Feed(training, fitting[1], remarks)


def _as_fitted(options: CacheSettings, run: Settings) -> CacheSettings:
    """A run's config repeats its views, but other data or another length get as many as fit them."""
    if not (options.fitted and run.items() <= options.fitted.items()):
        return options
    left_open: Settings = {
        key: options.fitted.get(key) for key in ("views", "validated") if getattr(options, key) is None
    }
    return replace(options, **left_open)


def _all_kept(views: CachedViews) -> bool:
    return all(view.key in views.cache.store for view in views.views.values())


def views_of(
    settings: Settings, dataset: Dataset, split: str, cache: FeatureCache, model: Any, options: CacheSettings
) -> CachedViews:
    """In the order in which a short run takes the images, which is also validation's."""
    samples = from_each_class(dataset.splits[split], len(dataset.splits[split]))
    settings = copy.deepcopy(settings)
    for name in ("train_dataloader", "val_dataloader"):
        settings[name]["dataset"]["cache_mb"] = 0
    with filling_later():
        plain, augmented = (build_loader(settings, own, samples, dataset.classes).dataset for own in ("val", split))
    if dataset.task == "detection":
        return BoxedViews(
            plain, augmented, cache, model.data_preprocessor, Mosaic(options.mosaic, options.mosaic_until)
        )
    return CachedViews(plain, augmented, cache, model.data_preprocessor)


def _fill(
    training: CachedViews, validation: CachedViews, options: CacheSettings, epochs: int, seconds: float
) -> tuple[int, int]:
    views, first, further = options.views, math.inf, math.inf
    if views is None and seconds < math.inf:
        views, first, further = options.most_views, options.first_share * seconds, options.share * seconds
    elif views is None:
        views = min(math.ceil(epochs / _EPOCHS_FOR_VIEW), options.most_views)
    if not training.is_augmented:
        views = min(views, 1)
    store = training.cache.store
    filling = Filling(
        lambda number: training.view(number)[0].key in store,
        lambda number: validation.view(number)[0].key in store,
        first,
        further,
    )
    classes = len(training.metainfo["classes"])
    validated = max(round(len(validation) * (1 if options.validated is None else options.validated)), 1)
    wanted = max(round(views * len(training)), min(2 * classes, len(training)))
    fitting = filling.run(len(training), validated, wanted, 2 * classes)
    return fitting if options.views is None else (wanted, validated)
