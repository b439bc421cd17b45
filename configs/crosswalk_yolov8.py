"""Pedestrian crossings with YOLOv8m, as published. Needs --data, and is best from COCO --weights."""

_base_ = "mmx::_base_/yolo.py"

postprocess = [dict(type="crosswalk_merge")]
train_cfg = dict(max_epochs=300)
