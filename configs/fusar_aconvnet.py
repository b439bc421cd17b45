"""Ships in FUSAR-Ship radar chips. Without --data, on simulated ships."""

_base_ = "mmx::_base_/aconvnet.py"

data = dict(path="demo:sar-ships")
preprocess = dict(resize=128)
train_dataloader = dict(
    batch_size=16,
    sampler=dict(balance=1.0),
    dataset=dict(
        margin=4,
        pipeline=[
            dict(type="RandomHeading", degrees=180, mirror=True),
            dict(type="RandomPatch"),
            dict(type="RandomGain", most=1.5),
        ],
    ),
)
train_cfg = dict(max_epochs=12, val_interval=2)
