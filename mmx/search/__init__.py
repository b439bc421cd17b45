"""The parts of `mmx tune`."""
