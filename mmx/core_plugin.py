"""The host's own components and configs, declared as any plugin's are."""

from mmx.plugins import Component, ConfigFolder, WeightImporter, hookimpl

_EXAMPLES = {"FrameImage": {"crop": 64}, "ScaleImage": {"crop": 64}}


@hookimpl
def mmx_components() -> list[Component]:
    return [
        Component(name, f"mmx.engine.{module}:{name}", summary, registry, "other", _EXAMPLES.get(name, {}))
        for registry, module, name, summary in [
            ("LOOPS", "loop", "ProgressLoop", "Trains for a number of epochs or a wall time"),
            ("LOOPS", "validation", "ValidationLoop", "Accuracy, macro F1 and the loss on validation data"),
            ("LOOPS", "validation", "BoxValidationLoop", "Average precision and thresholds on validation data"),
            ("DATASETS", "dataset", "CachedImages", "A split's images, decoded once and served in whole batches"),
            ("DATASETS", "box_dataset", "BoxedImages", "The same for images with boxes"),
            ("MODELS", "averaging", "RecentAverage", "For EMAHook: averages the weights of a share of the run"),
            ("OPTIMIZERS", "muon", "ConvMuon", "Muon for convolutions, and AdamW for the rest"),
            ("HOOKS", "late_loss", "LateL1LossHook", "Adds YOLOX's L1 loss for the end of the run"),
            ("DATA_SAMPLERS", "sampler", "EpochSampler", "Seeded order, with rare classes drawn more often"),
            ("TRANSFORMS", "transforms", "FrameImage", "Reads a file and frames it as `preprocess` says"),
            ("TRANSFORMS", "transforms", "ScaleImage", "Scales pixel values as `preprocess` says"),
        ]
    ]


@hookimpl
def mmx_configs() -> list[ConfigFolder]:
    return [ConfigFolder("shipped", "mmx_configs", "The configs that come with mmx")]


@hookimpl
def mmx_weight_importers() -> list[WeightImporter]:
    return [WeightImporter("openmmlab", "mmx.weights:from_openmmlab", "MMDetection's and MMPretrain's checkpoints")]
