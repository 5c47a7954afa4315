"""Files to arrays, and arrays to files. The only package that imports uproot."""

import lazy_loader

# The names of __init__.pyi, on first use: a run on plain hits loads no reader of truth, and one on arrays no uproot.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
__all__ = ["read_hits"]
