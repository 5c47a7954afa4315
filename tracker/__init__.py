"""Charged-particle track reconstruction for silicon detectors. Units are cm, GeV and T.

>>> config = tracker.load_config("its2")
>>> hits = tracker.read_hits("hits.root", config)
>>> tracker.reconstruct(hits, config).tracks.pt
"""

import lazy_loader

__version__ = "0.3.0"

# The names of __init__.pyi are the public ones. They load on first use, so `tracker --help` needs no NumPy or uproot.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
