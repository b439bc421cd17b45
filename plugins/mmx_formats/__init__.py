"""The common data set layouts."""

from mmx.plugins import DataFormat, hookimpl


@hookimpl
def mmx_data_formats() -> list[DataFormat]:
    return [
        DataFormat("yolo", "mmx_formats.yolo", "YOLO txt, with data.yaml, classes.txt or obj.names"),
        DataFormat("voc", "mmx_formats.voc", "Pascal VOC XML"),
        DataFormat("coco", "mmx_formats.coco", "COCO JSON"),
        DataFormat("folders", "mmx_formats.folders", "A folder of images for each class", fallback=True),
    ]
