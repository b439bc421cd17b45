"""`python -m mmx`, as torchrun's -m needs it. The host itself never imports the command line."""

import runpy

if __name__ == "__main__":
    runpy.run_module("mmx_cli", run_name="__main__")
