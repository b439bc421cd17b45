"""FUSAR-Ship with the published network and recipe. Needs --data."""

_base_ = "mmx::_base_/aconvnet_published.py"

preprocess = dict(resize=128, fit="stretch")
# Rare classes are filled up with turned, mirrored, brightened and sharpened chips: drawn, not written to disk.
train_dataloader = dict(
    batch_size=4,
    sampler=dict(balance=1.0),
    dataset=dict(
        margin=6,
        pipeline=[
            dict(type="RandomHeading", degrees=180, mirror=True, prob=0.5),
            dict(type="RandomPatch"),
            dict(type="RandomGain", most=1.3),
            dict(type="RandomSharpen"),
        ],
    ),
)
