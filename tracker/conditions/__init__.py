"""The conditions of one day, such as the beam and the readout: checked against the hits, and measured from them.

Nothing here runs an engine. Whoever needs tracks found is handed a `TrackFinder`.
"""

from tracker.conditions._beam import (
    MeasuredBeam as MeasuredBeam,
    between_discs as between_discs,
    fit_length as fit_length,
    is_inside as is_inside,
    measure_beam as measure_beam,
)
from tracker.conditions._bending import check_field as check_field
from tracker.conditions._check import Doubt as Doubt, doubts_about as doubts_about
from tracker.conditions._likelihood import (
    ALIGNMENT as ALIGNMENT,
    ALONG as ALONG,
    AROUND as AROUND,
    MATERIAL as MATERIAL,
    Likelihood as Likelihood,
    sizes_of as sizes_of,
)
from tracker.conditions._readout import FEWEST_FRAMES as FEWEST_FRAMES, continuous_share as continuous_share
from tracker.conditions._sample import (
    Sample as Sample,
    TrackFinder as TrackFinder,
    first_frames as first_frames,
    joined_frames as joined_frames,
)
from tracker.conditions._scatter import measure_scatter as measure_scatter
from tracker.conditions._settle import (
    Settled as Settled,
    options_for as options_for,
    range_of as range_of,
    settle as settle,
)
from tracker.conditions._spot import (
    BeamSpot as BeamSpot,
    fit_spot as fit_spot,
    miss_variances as miss_variances,
    misses as misses,
    spread as spread,
)
from tracker.conditions._track_hits import Sensors as Sensors, TrackHits as TrackHits, rows_of as rows_of
from tracker.conditions._verdict import beam_corrections as beam_corrections
from tracker.conditions._warnings import Watch as Watch, unused_hits_warning as unused_hits_warning
