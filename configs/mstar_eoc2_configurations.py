"""MSTAR EOC-2: four vehicles, tested on T72s with other equipment. Needs --data."""

_base_ = "mmx::_base_/mstar.py"

splits = dict(
    train=dict(depression=17, targets={"BMP2/9563": 233, "BRDM2": 298, "BTR70/C71": 233, "T72/132": 232}),
    test=dict(
        depression=[15, 17], targets={"T72/S7": 419, "T72/A32": 572, "T72/A62": 573, "T72/A63": 573, "T72/A64": 573}
    ),
)
data = dict(options=dict(mstar=dict(splits=splits)))
train_cfg = dict(max_epochs=200, val_interval=40)
