"""The crop that keeps the middle of a photo, where a firearm has its mechanism."""

from mmx.plugins import Component, hookimpl


@hookimpl
def mmx_components() -> list[Component]:
    return [
        Component(name, f"mmx_center_crop.transforms:{name}", summary, registry="TRANSFORMS")
        for name, summary in [
            ("RandomCenterZoom", "Resizes to between 1.2 N and 1.5 N, and cuts N x N near the middle"),
            ("CenterZoom", "Its fixed counterpart, for MMPretrain's own test pipelines"),
        ]
    ]
