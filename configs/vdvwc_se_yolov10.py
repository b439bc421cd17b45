"""Vehicles in bad weather with a gated YOLOv10m, as published. Needs --data, and COCO --weights."""

_base_ = "mmx::_base_/yolo.py"

model = dict(
    attention=dict(_delete_=True, type="SEGate", reduction=16, identity_start=False),
    backbone=dict(version=10),
    neck=dict(version=10),
    bbox_head=dict(one_to_one=True, separable=True),
)
# The authors' search chose Adam. Its rate is not known, and this is a usual one for fine-tuning.
optim_wrapper = dict(optimizer=dict(type="Adam", lr=5e-4))
train_cfg = dict(max_epochs=10)
# With the base's rate, mosaic and flip, these are the four things that the authors searched.
optimizers = [dict(type="Adam", weight_decay=5e-4), dict(type="SGD", momentum=0.937, weight_decay=5e-4)]
tune = {"optim_wrapper.optimizer": optimizers}
