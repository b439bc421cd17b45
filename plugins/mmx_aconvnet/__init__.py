"""AConvNet, the all-convolutional radar classifier of Chen et al. (IEEE TGRS 2016)."""

from mmx.plugins import Component, hookimpl


@hookimpl
def mmx_components() -> list[Component]:
    return [
        Component(
            "AConvNet",
            "mmx_aconvnet.network:AConvNet",
            "Four unpadded convolutions for 88 x 88 radar chips",
            part="backbone",
            example={"in_channels": 1},
        ),
        Component(
            "AConvNetHead", "mmx_aconvnet.network:AConvNetHead", "A 3 x 3 convolution to class scores", part="head"
        ),
    ]
