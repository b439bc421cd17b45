"""AConvNet with batch norm, trained with AdamW on a one-cycle schedule."""

model = dict(
    type="ImageClassifier",
    backbone=dict(type="AConvNet", in_channels=1, batch_norm=True, dropout=0.2),
    head=dict(type="AConvNetHead", num_classes=None, loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1)),
)
# The square root keeps a few bright scatterers from drowning the outline and the shadow.
preprocess = dict(channels=1, depth="peak", crop=88, power=0.5)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.05))
param_scheduler = dict(type="OneCycleLR", pct_start=0.1, anneal_strategy="linear", convert_to_iter_based=True)
tune = {
    "optim_wrapper.optimizer.lr": dict(low=5e-4, high=1e-2, log=True),
    "optim_wrapper.optimizer.weight_decay": dict(low=1e-3, high=0.3, log=True),
    "model.backbone.dropout": dict(low=0.0, high=0.5),
}
