"""Firearm types with EfficientNet-B4 and the centre crop, as published. Needs --data."""

# For B6 or B7: --cfg-options model.backbone.model_name=tf_efficientnet_b6 (or _b7). The input's size follows.
preprocess = dict(crop="auto", resize=1.35, mean="auto", std="auto")
model = dict(
    type="TransferClassifier",
    probe=False,
    backbone=dict(type="TimmEmbedding", model_name="efficientnet_b4.ra2_in1k", in_channels=3, pretrained=True),
    head=dict(type="LinearClsHead", num_classes=None),
)
# The order of the steps is the published one. The optimiser, and the strengths after the crop, are mmx's choice.
train_dataloader = dict(
    batch_size=256,
    at_once=4,
    sampler=dict(balance=1.0),
    dataset=dict(
        oversize=1.12,
        pipeline=[
            dict(type="RandomCenterZoom", zoom=(1.2, 1.5)),
            dict(type="NumpyToPIL"),
            dict(type="torchvision/RandomRotation", degrees=10, interpolation="bilinear"),
            dict(type="torchvision/RandomPerspective", distortion_scale=0.2),
            dict(type="torchvision/ColorJitter", brightness=0.3, contrast=0.3, saturation=0.3, hue=0.02),
            dict(type="PILToNumpy"),
        ],
    ),
)
val_dataloader = dict(batch_size=4)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=5e-3, weight_decay=0.01))
param_scheduler = dict(type="OneCycleLR", convert_to_iter_based=True)
train_cfg = dict(max_epochs=30)
tune = {
    "optim_wrapper.optimizer.lr": dict(low=2e-4, high=1e-2, log=True),
    "optim_wrapper.optimizer.weight_decay": dict(low=1e-3, high=0.3, log=True),
    "train_dataloader.sampler.balance": dict(low=0.0, high=1.0),
}
