"""MSTAR SOC with the published network and recipe; hours on a CPU. Needs --data."""

_base_ = "mmx::_base_/aconvnet_published.py"

data = dict(val_fraction=0.1)
# An epoch holds 49 patches of 94 x 94 from each chip's central 100 x 100, each cut to 88 x 88 at random.
train_dataloader = dict(
    batch_size=100,
    sampler=dict(repeats=49),
    dataset=dict(margin=6, pipeline=[dict(type="RandomPatch", size=94), dict(type="RandomPatch")]),
)
