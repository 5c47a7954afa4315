"""The distance of each hit from the fit to the other hits of its track."""

import awkward as ak
import numpy as np

from tracker.analysis._result import Source, as_result, branch, column
from tracker.analysis._tracks import blocks_of
from tracker.analysis._used_hits import HitsSource, used_hits
from tracker.arrays import Integers
from tracker.config import Config
from tracker.data import Frames
from tracker.detector import aligned, stored_field
from tracker.errors import TrackerError
from tracker.refit import LinearTracks, Sensors, Starts, by_length, linear_tracks, sensors_of, unbiased

_SCALINGS = 2


def residuals(result: Source, hits: HitsSource | None = None) -> ak.Array:
    """Return a list for each track, with the unbiased residuals of its hits in the order of `hit_index`.

    `u` and `v` are the hit minus the track that is fitted without it, along the sensor's two directions, in cm.
    `u_error` and `v_error` combine the errors of both. Each entry also has the hit's `layer` and `module`, and is None
    if the other hits do not fix a track. `hits` is as for `layers_hit`, and `alignment.file` is applied to them.

    >>> found = ak.flatten(analysis.residuals(result))
    >>> ak.std((found.u / found.u_error)[found.layer == 3])
    """
    result = as_result(result)
    counts = ak.to_numpy(ak.num(branch(result.tracks, "hit_index")))
    parts: list[tuple[Integers, Sensors]] = []

    def keep(frames: Frames, config: Config, rows: Integers, uses: Integers) -> None:
        columns = _as_reconstructed(frames, config).columns
        parts.append((uses, sensors_of({name: own[rows] for name, own in columns.items()}, config.layers)))

    used = used_hits(result, hits, "residuals", keep)
    values = np.full((2, len(used.track), 2), np.nan)
    if len(used.track):
        places, pieces = zip(*parts, strict=True)
        sensors = Sensors(*map(np.concatenate, zip(*pieces, strict=True))).take(np.argsort(np.concatenate(places)))
        starts = Starts.of(
            {name: column(result.tracks, name) for name in ("dca_xy", "z0", "phi", "eta", "pt", "charge")}
        )
        for config, rows in blocks_of(result):
            # Two other hits fix a line, and three a helix.
            field, fewest = stored_field(config), 3 if config.field.is_off else 4
            for tracks, uses in by_length(counts, rows[counts[rows] >= fewest]):
                own = starts.take(tracks)
                axis = np.stack([0 * own.z0, 0 * own.z0, own.z0], axis=1)
                model = linear_tracks(own, sensors.take(uses), axis, config, field).without_beam()
                if (is_good := model.is_finite).any():
                    model = model.take(is_good)
                    model = _with_own_scattering(model) if config.field.is_off else model
                    values[:, uses[is_good]] = unbiased(model.weights(), model.residual, model.variance)
    (u, v), (u_error, v_error) = values.transpose(0, 2, 1).copy()
    fields = {"layer": used.layer, "module": used.module, "u": u, "v": v, "u_error": u_error, "v_error": v_error}
    return ak.unflatten(ak.mask(ak.zip(fields), np.isfinite(u + v + u_error + v_error)), counts)


def _with_own_scattering(model: LinearTracks) -> LinearTracks:
    """Without a field a track's momentum is unknown, so its own kinks have to tell how much it scatters."""
    ndf = model.residual.shape[1] - model.track.shape[2]
    for _ in range(_SCALINGS):
        chi2 = np.vecdot(model.residual, (model.weights() @ model.residual[..., None])[..., 0])
        model = model._replace(kinks=model.kinks * np.sqrt((1 + chi2) / (1 + ndf))[:, None, None])
    return model


def _as_reconstructed(frames: Frames, config: Config) -> Frames:
    try:
        return aligned(frames, config)
    except TrackerError as error:
        raise TrackerError(
            f"{error}. The residuals need the alignment that the tracks were made with. If its table has moved, give "
            "read_result a config that names it"
        ) from None
