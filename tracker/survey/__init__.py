"""A config for the detector of a hits file, measured from the hits alone."""

import lazy_loader

# Every run checks its beam, and should not load the rest for that.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
__all__ = ["Description", "describe_detector", "write_config"]
