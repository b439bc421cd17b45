"""AConvNet and its training as published."""

model = dict(
    type="ImageClassifier",
    backbone=dict(type="AConvNet", in_channels=1, batch_norm=False, dropout=0.5),
    head=dict(type="AConvNetHead", num_classes=None, loss=dict(type="CrossEntropyLoss")),
)
preprocess = dict(channels=1, depth="peak", crop=88)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=1e-3, momentum=0.9, weight_decay=4e-3))
param_scheduler = dict(type="MultiStepLR", milestones=[50], gamma=0.1)
train_cfg = dict(max_epochs=100)
randomness = dict(seed=12321)
tune = {
    "optim_wrapper.optimizer.lr": dict(low=2e-4, high=2e-2, log=True),
    "optim_wrapper.optimizer.weight_decay": dict(low=1e-4, high=2e-2, log=True),
    "model.backbone.dropout": dict(low=0.0, high=0.6),
}
