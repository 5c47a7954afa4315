"""`inspect` describes a hits file, and `init` measures a config for its detector from the hits alone."""

import lazy_loader

# The names of __init__.pyi load on first use, since every run checks its beam and needs none of the rest for that.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
