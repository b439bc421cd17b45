"""A detector for photos: a small head on DINOv2, whose features are computed once. Needs --data."""

preprocess = dict(
    tile="auto", resize=384, fit="contain", stride=32, pad=0.45, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)
model = dict(
    type="YoloDetector",
    backbone=dict(
        type="Dinov2Features", size="small", blocks=(7, 12), in_channels=3, pretrained=True, frozen_stages=12
    ),
    neck=dict(type="PatchPyramid", width=128, dropout=0.1),
    bbox_head=dict(type="YoloPointHead", num_classes=None, box_width=48, class_width=48, depth=1, class_weight=1.0),
    test_cfg=dict(score_thr=0.001, nms_pre=1000, nms=dict(type="nms", iou_threshold=0.65), max_per_img=100),
)
feature_cache = dict(enabled=True, mosaic=0.5, mosaic_until=0.8)
# By the seconds of one core that --time gives to each training image.
by_time = dict(
    size=dict(
        key="preprocess.resize",
        usual=384,
        cpu=((0, 256), (0.2, 320), (0.5, 384), (3, 512)),
        gpu=512,
        most_zoom=1.6,
        ample_object=24,
    ),
    blocks=dict(key="model.backbone.frozen_stages", usual=12, cpu=((4, 10), (15, 8)), gpu=4, at_side=384),
    cache=dict(key="feature_cache.enabled", usual=True, gpu=False),
)
train_dataloader = dict(
    batch_size=(8, 32),
    dataset=dict(
        pipeline=[
            dict(type="RandomColour", saturation=0.4, brightness=0.3),
            dict(type="RandomLayout", mosaic=0.5, mosaic_until=0.8, zoom=1.4, stretch=1.3, shift=0.05, flip=0.5),
        ],
    ),
)
amp = "auto"
optim_wrapper = dict(
    optimizer=dict(type="ConvMuon", lr=6e-3, weight_decay=0.05),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0, custom_keys=dict(backbone=dict(lr_mult=0.01))),
)
param_scheduler = dict(type="OneCycleLR", pct_start=0.05, anneal_strategy="linear", convert_to_iter_based=True)
custom_hooks = [dict(type="EMAHook", ema_type="RecentAverage", share=0.05)]
train_cfg = dict(max_epochs=30, val_interval=2)
tune = {
    "optim_wrapper.optimizer.lr": dict(low=1e-3, high=2e-2, log=True),
    "optim_wrapper.optimizer.weight_decay": dict(low=1e-2, high=0.5, log=True),
    "model.neck.dropout": dict(low=0.0, high=0.4),
    "feature_cache.mosaic": dict(low=0.0, high=1.0),
}
