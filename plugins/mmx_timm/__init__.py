"""ImageNet backbones from timm, and a classifier that is quick to fine-tune on them."""

from mmx.plugins import Component, hookimpl


@hookimpl
def mmx_components() -> list[Component]:
    return [
        Component("TimmFeatures", "mmx_timm.backbones:TimmFeatures", "A timm network's feature maps, by stride"),
        Component("TimmEmbedding", "mmx_timm.backbones:TimmEmbedding", "A timm classifier without its last layer"),
        Component("TransferClassifier", "mmx_timm.transfer:TransferClassifier", "Starts its head as a linear probe"),
    ]
