"""detect.py for boxes at any angle, as in aerial and radar images. Without --data, on simulated ships."""

_base_ = "detect.py"
task = "rotated"
data = dict(path="demo:ships")
model = dict(
    backbone=dict(norm_eval=False),
    bbox_head=dict(type="RotatedPointHead"),
    # At detect.py's threshold, a thin object may keep two boxes.
    test_cfg=dict(nms=dict(iou_threshold=0.5)),
)
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(
                type="RandomLayout",
                mosaic=1.0,
                mosaic_until=0.8,
                zoom=1.5,
                rotate=180,
                flip=0.5,
                flip_vertical=0.5,
                start_size=0.5,
                full_epochs=60,
            ),
            dict(type="RandomColour", full_epochs=60),
        ],
    ),
)
# Such images are unlike ImageNet's photos, so the backbone has more to learn than to keep.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(_delete_=True, backbone=dict(lr_mult=0.25))))
tune = {"train_dataloader.dataset.pipeline.RandomLayout.rotate": dict(low=0.0, high=180.0)}
