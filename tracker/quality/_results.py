"""Reconstructed tracks, from a file or from memory."""

import awkward as ak

from tracker._errors import TrackerError

_NEEDED = ("frame", "pt", "eta", "phi", "charge", "dca_xy", "z0", "hit_index")


def require_track_branches(name: str, tracks: ak.Array) -> None:
    if missing := [branch for branch in _NEEDED if branch not in tracks.fields]:
        raise TrackerError(f"{name}: tree tracks has no branch {', '.join(missing)}")
