"""The parts of `mmx compare`."""
