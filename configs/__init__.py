"""The shipped configs, installed as `mmx_configs`."""
