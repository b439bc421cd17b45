"""Reads the weights of Ultralytics' YOLOv8 and YOLOv10 detectors, without Ultralytics."""

from mmx.plugins import WeightImporter, hookimpl


@hookimpl
def mmx_weight_importers() -> list[WeightImporter]:
    return [WeightImporter("ultralytics", "mmx_ultralytics.importer:convert", "YOLOv8 and YOLOv10 .pt files")]
