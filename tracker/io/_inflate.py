"""Faster reading of zlib, the compression of most ROOT files."""

import uproot


def use_libdeflate() -> None:
    """This holds for all of the process's uproot, so commands call it and the library does not."""
    # The documented switch, `uproot.ZLIB.library`, reaches only the compressor.
    if decompressor := getattr(uproot.compression, "_decompress_ZLIB", None):
        decompressor.library = "deflate"
