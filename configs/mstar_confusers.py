"""MSTAR confusers: three vehicles to name, and two never seen that must be called unknown. Needs --data."""

_base_ = "mmx::_base_/mstar.py"

splits = dict(
    train=dict(depression=17, targets={"BMP2/9563": 233, "BTR70/C71": 233, "T72/132": 232}),
    test=dict(depression=15, targets={"BMP2/9563": 195, "BTR70/C71": 196, "T72/132": 196, "2S1": 274, "ZIL131": 274}),
)
data = dict(options=dict(mstar=dict(splits=splits)))
reject = dict(score="neighbour", keep=0.95)
train_cfg = dict(max_epochs=200, val_interval=40)
