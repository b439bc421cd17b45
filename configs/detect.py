"""The detector to start with on a laptop. Without --data, on simulated streets."""

data = dict(path="demo:streets")
preprocess = dict(
    resize="auto", fit="contain", stride=32, pad=0.45, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
)
amp = "auto"
model = dict(
    type="YoloDetector",
    attention=dict(type="SEGate", identity_start=True),
    backbone=dict(
        type="TimmFeatures",
        model_name="mobilenetv4_conv_small.e2400_r224_in1k",
        in_channels=3,
        pretrained=True,
        frozen_stages=1,
        norm_eval=True,
    ),
    neck=dict(type="C2fNeck", out_channels=(48, 96, 128)),
    bbox_head=dict(type="YoloPointHead", num_classes=None, box_width=48, class_width=32, depth=1, class_weight=1.0),
    test_cfg=dict(score_thr=0.001, nms_pre=1000, nms=dict(type="nms", iou_threshold=0.65), max_per_img=100),
)
train_dataloader = dict(
    batch_size=(8, 64),
    dataset=dict(
        cache_mb=768,
        pipeline=[
            dict(
                type="RandomLayout",
                mosaic=1.0,
                mosaic_until=0.8,
                zoom=1.5,
                stretch=1.6,
                flip=0.5,
                large_object=0.4,
                start_size=0.7,
                full_epochs=60,
            ),
            dict(type="RandomColour", full_epochs=60),
        ],
    ),
)
optim_wrapper = dict(
    optimizer=dict(type="ConvMuon", lr=6e-3, weight_decay=0.05),
    paramwise_cfg=dict(
        norm_decay_mult=0,
        bias_decay_mult=0,
        # Any faster, the backbone forgets what it has learnt. Its later stages have the most to lose.
        custom_keys={
            "backbone": dict(lr_mult=0.015),
            "backbone.network.blocks.1": dict(lr_mult=0.12),
            "backbone.network.blocks.2": dict(lr_mult=0.06),
        },
    ),
)
param_scheduler = dict(type="OneCycleLR", pct_start=0.05, anneal_strategy="linear", convert_to_iter_based=True)
custom_hooks = [dict(type="EMAHook", ema_type="RecentAverage", share=0.05)]
train_cfg = dict(max_epochs=30, val_interval=2)
tune = {
    "optim_wrapper.optimizer.lr": dict(low=1e-3, high=2e-2, log=True),
    "optim_wrapper.optimizer.weight_decay": dict(low=1e-3, high=0.3, log=True),
    "train_dataloader.dataset.pipeline.RandomLayout.mosaic": dict(low=0.0, high=1.0),
    "train_dataloader.dataset.pipeline.RandomLayout.zoom": dict(low=1.0, high=2.0),
    "train_dataloader.dataset.pipeline.RandomLayout.start_size": dict(low=0.4, high=1.0),
}
