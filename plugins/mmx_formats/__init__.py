"""The common data set layouts."""

from mmx.plugins import DataFormat, hookimpl


@hookimpl
def mmx_data_formats() -> list[DataFormat]:
    return [DataFormat("folders", "mmx_formats.folders", "A folder of images for each class", fallback=True)]
