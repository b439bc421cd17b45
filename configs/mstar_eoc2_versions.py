"""MSTAR EOC-2: four vehicles, tested on other versions of the BMP2 and T72. Needs --data."""

_base_ = "mmx::_base_/mstar.py"

bmp2 = {"BMP2/9566": 428, "BMP2/C21": 429}
t72 = {"T72/812": 426, "T72/A04": 573, "T72/A05": 573, "T72/A07": 573, "T72/A10": 567}
splits = dict(
    train=dict(depression=17, targets={"BMP2/9563": 233, "BRDM2": 298, "BTR70/C71": 233, "T72/132": 232}),
    test=dict(depression=[15, 17], targets={**bmp2, **t72}),
)
data = dict(options=dict(mstar=dict(splits=splits)))
train_cfg = dict(max_epochs=200, val_interval=40)
