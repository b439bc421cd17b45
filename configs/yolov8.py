"""YOLOv8n at 640 pixels, to fine-tune or run Ultralytics' .pt files. model.scale gives the other sizes."""

_base_ = "mmx::_base_/yolo.py"

model = dict(scale="n")
train_cfg = dict(max_epochs=100)
