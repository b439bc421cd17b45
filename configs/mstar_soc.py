"""MSTAR's standard condition: ten vehicles, trained at 17 degrees and tested at 15. Needs --data."""

_base_ = "mmx::_base_/mstar.py"
