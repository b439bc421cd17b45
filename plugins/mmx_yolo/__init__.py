"""YOLO's heads, with and without anchors, and the augmentation that they are trained with."""

from mmx.plugins import Component, hookimpl


@hookimpl
def mmx_components() -> list[Component]:
    return [
        Component(name, f"mmx_yolo.{module}:{name}", summary, registry)
        for registry, module, name, summary in [
            ("MODELS", "detector", "YoloDetector", "A backbone, neck and head, with their channels matched up"),
            ("MODELS", "anchor_head", "YoloAnchorHead", "One grid of anchors, fitted to the data by k-means"),
            ("MODELS", "point_head", "YoloPointHead", "YOLOv8's anchor-free head, or YOLOv10's, which needs no NMS"),
            ("TRANSFORMS", "augmentation", "RandomLayout", "Mosaic, zoom, stretch, shift and flips in one pass"),
            ("TRANSFORMS", "augmentation", "RandomColour", "Changes hue, saturation and brightness"),
        ]
    ]
