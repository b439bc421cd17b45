"""Ten vehicles in MSTAR radar chips (SOC: train at 17 degrees, test at 15). Needs --data."""

_base_ = "mmx::_base_/aconvnet.py"

data = dict(val_fraction=0.1)
scene = dict(finder=dict(type="CFAR"))
train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        margin=3,
        pipeline=[
            dict(type="RandomHeading", degrees=6),
            dict(type="RandomPatch"),
            dict(type="RandomSpeckle", strength=0.8),
            dict(type="RandomGain", most=1.8),
        ],
    ),
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
train_cfg = dict(max_epochs=30, val_interval=2)
