"""YOLOv8n from random weights, at 320 pixels, with a recipe for minutes on a CPU. Needs --data."""

_base_ = "mmx::_base_/yolo.py"

preprocess = dict(resize=320)
model = dict(scale="n", bbox_head=dict(class_weight=1.0), test_cfg=dict(nms_pre=3000))
train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        pipeline=[
            dict(
                type="RandomLayout", mosaic=1.0, mosaic_until=0.8, zoom=1.5, flip=0.5, start_size=0.5, full_epochs=100
            ),
            dict(type="RandomColour", full_epochs=100),
        ]
    ),
)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="ConvMuon", lr=6e-3, weight_decay=0.05))
train_cfg = dict(max_epochs=100, val_interval=5)
