"""Vehicles in radar chips: MSTAR's ten, or class folders. Every MSTAR protocol has this recipe. Needs --data."""

_base_ = "mmx::_base_/aconvnet.py"

data = dict(val_fraction=0.1)
scene = dict(finder=dict(type="CFAR"))
train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        margin=12,
        pipeline=[
            # The shadow stays whole: it tells a vehicle's class where its equipment differs.
            dict(type="RandomGeometry", shift=4, range_scale=(0.95, 1.15), mirror=False, stretch=1, shadow=1),
            dict(type="RandomSpeckle", strength=0.8),
            dict(type="RandomGain", most=1.8),
            dict(type="RandomImpulses", most=0.2, prob=0.08),
        ],
    ),
)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
train_cfg = dict(max_epochs=100, val_interval=20)
