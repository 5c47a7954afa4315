"""Reads hits and truth from files, and writes and reads the program's outputs."""

import lazy_loader

# The names of __init__.pyi load on first use. So a run on plain hits loads no reader of truth, and a run on arrays
# does not load uproot.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
