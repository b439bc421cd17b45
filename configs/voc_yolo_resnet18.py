"""Pascal VOC with ResNet-18 and five anchors on a 14 x 14 grid, as published. Needs --data."""

preprocess = dict(resize=448, fit="stretch", stride=32, pad=0.45, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
model = dict(
    type="YoloDetector",
    backbone=dict(
        type="TimmFeatures", model_name="resnet18.a1_in1k", strides=[32], in_channels=3, pretrained=True, norm_eval=1
    ),
    bbox_head=dict(type="YoloAnchorHead", num_classes=None, anchors=5),
    test_cfg=dict(score_thr=0.001, nms_pre=1000, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100),
)
val_cfg = dict(metric="voc07")
# The network, loss, batch and length are the published ones. The optimiser and augmentation are mmx's choice.
train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        pipeline=[
            dict(type="RandomLayout", mosaic=0, zoom=1.25, flip=0.5, start_size=0.45, grow_until=0.9),
            dict(type="RandomColour", saturation=0.5, full_epochs=30),
        ]
    ),
)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1.5e-3, weight_decay=0.01), paramwise_cfg=dict(norm_decay_mult=0, bias_decay_mult=0)
)
param_scheduler = dict(type="OneCycleLR", pct_start=0.05, anneal_strategy="linear", convert_to_iter_based=True)
custom_hooks = [dict(type="EMAHook", ema_type="RecentAverage")]
train_cfg = dict(max_epochs=80)
tune = {
    "optim_wrapper.optimizer.lr": dict(low=2e-4, high=5e-3, log=True),
    "optim_wrapper.optimizer.weight_decay": dict(low=1e-3, high=0.3, log=True),
    "train_dataloader.dataset.pipeline.RandomLayout.zoom": dict(low=1.0, high=2.0),
}
