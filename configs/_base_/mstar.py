"""The one recipe for every MSTAR protocol. It gives up a little on like conditions, to hold up under others."""

_base_ = "mmx::_base_/aconvnet.py"

data = dict(format="mstar", val_fraction=0.1)
scene = dict(finder=dict(type="CFAR"))
train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        margin=12,
        pipeline=[
            dict(type="RandomClutter", prob=0.7),
            dict(type="RandomGeometry", degrees=6, shift=7, shadow=2.0),
            dict(type="RandomSpeckle", strength=0.8),
            dict(type="RandomGain", most=1.8),
            dict(type="RandomImpulses", most=0.2, prob=0.4),
        ],
    ),
)
custom_hooks = [dict(type="EMAHook", ema_type="RecentAverage")]
train_cfg = dict(max_epochs=70, val_interval=5)
