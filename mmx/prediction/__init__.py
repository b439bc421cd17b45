"""From sources to results: reading frames, running a model over them, and writing what it found."""
