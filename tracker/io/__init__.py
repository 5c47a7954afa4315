"""Files to arrays, and arrays to files. The only package that imports uproot."""

from tracker.io._arrays import read_hits

__all__ = ["read_hits"]
