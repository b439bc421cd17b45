"""YOLOv8 at 640 pixels, with its usual augmentation, linear decay and weight averaging."""

preprocess = dict(resize=640, fit="contain", stride=32, pad=0.447)
model = dict(
    type="YoloDetector",
    scale="m",
    attention=None,
    backbone=dict(type="C2fBackbone", version=8, in_channels=3),
    neck=dict(type="C2fNeck", version=8),
    bbox_head=dict(type="YoloPointHead", num_classes=None),
    test_cfg=dict(score_thr=0.001, nms_pre=30000, nms=dict(type="nms", iou_threshold=0.7), max_per_img=300),
)
train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        pipeline=[
            dict(type="RandomLayout", mosaic=1.0, mosaic_until=0.95, zoom=1.7, flip=0.5),
            dict(type="RandomColour"),
        ]
    ),
)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=5e-4),
    paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0),
    clip_grad=dict(max_norm=10),
)
param_scheduler = dict(type="OneCycleLR", pct_start=0.03, anneal_strategy="linear", convert_to_iter_based=True)
custom_hooks = [dict(type="EMAHook", ema_type="RecentAverage")]
tune = {
    "optim_wrapper.optimizer.lr": dict(low=1e-4, high=1e-2, log=True),
    "train_dataloader.dataset.pipeline.RandomLayout.mosaic": dict(low=0.0, high=1.0),
    "train_dataloader.dataset.pipeline.RandomLayout.flip": dict(low=0.0, high=0.5),
}
