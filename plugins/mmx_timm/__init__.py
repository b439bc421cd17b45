"""ImageNet backbones from timm."""

from mmx.plugins import Component, hookimpl


@hookimpl
def mmx_components() -> list[Component]:
    return [Component("TimmFeatures", "mmx_timm.features:TimmFeatures", "A timm network's feature maps, by stride")]
