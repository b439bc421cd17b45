"""detect.py with ECA in place of the SE gate."""

_base_ = "mmx::detect.py"
model = dict(attention=dict(_delete_=True, type="ECA"))
