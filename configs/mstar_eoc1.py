"""MSTAR EOC-1: four vehicles, trained at 17 degrees and tested at 30. Needs --data."""

_base_ = "mmx::_base_/mstar.py"

splits = dict(
    train=dict(depression=17, targets={"2S1": 299, "BRDM2": 298, "T72/A64": 299, "ZSU234": 299}),
    test=dict(depression=30, scene=1, targets={"2S1": 288, "BRDM2": 287, "T72/A64": 288, "ZSU234": 288}),
)
data = dict(options=dict(mstar=dict(splits=splits)))
train_cfg = dict(max_epochs=200, val_interval=40)
