from .formats._column import offsets_of as offsets_of, to_column as to_column
from .formats._hepmc import BEAM_STATUS as BEAM_STATUS, NO_MOTHER as NO_MOTHER, read_hepmc as read_hepmc
from .formats._names import listing as listing
from .formats._paths import (
    PathName as PathName,
    base_name as base_name,
    expand_inputs as expand_inputs,
    is_url as is_url,
    split_tree as split_tree,
)
from .formats._spill import SpillFile as SpillFile
from .hits._arrays import frames_from_array as frames_from_array, read_hits as read_hits
from .hits._framing import FramePerEntry as FramePerEntry
from .hits._hits import (
    HitSource as HitSource,
    open_hits as open_hits,
)
from .hits._presets import (
    config_for as config_for,
    fitting_preset as fitting_preset,
    preset_for as preset_for,
    unknown_field as unknown_field,
)
from .hits._recorded import recorded_config as recorded_config
from .hits._source import Source as Source, hits_table as hits_table, open_input as open_input
from .hits._survey import (
    HitCounts as HitCounts,
    Survey as Survey,
    count_by_label as count_by_label,
    count_by_layer as count_by_layer,
    labelled_source as labelled_source,
    survey_hits as survey_hits,
)
from .output._atomic import (
    PICTURE_FORMATS as PICTURE_FORMATS,
    atomic_path as atomic_path,
    check_writable as check_writable,
    file_key as file_key,
    refuse_clashes as refuse_clashes,
    refuse_url as refuse_url,
    remove_output as remove_output,
    reserved as reserved,
)
from .output._own_hits import (
    UsedHits as UsedHits,
    as_aligned as as_aligned,
    misfit as misfit,
    module_ids as module_ids,
    stated_errors as stated_errors,
)
from .output._parts import Part as Part, file_name as file_name, overlap as overlap
from .output._progress import Progress as Progress
from .output._scratch import remove_abandoned as remove_abandoned
from .output._simulated import (
    COLLISION_TYPES as COLLISION_TYPES,
    DECAY_TYPES as DECAY_TYPES,
    HIT_TYPES as HIT_TYPES,
    MODULE_TYPES as MODULE_TYPES,
    PARTICLE_TYPES as PARTICLE_TYPES,
    SimulatedFrames as SimulatedFrames,
    write_simulated as write_simulated,
)
from .output._stored_trees import Rows as Rows
from .output._suffixes import (
    DEFAULT_SUFFIX as DEFAULT_SUFFIX,
    checked_suffix as checked_suffix,
    tracks_writer_for as tracks_writer_for,
)
from .output._text import readable as readable
from .output._tracks_format import (
    FORMAT_VERSION as FORMAT_VERSION,
    branches_added_after as branches_added_after,
    recorded_release as recorded_release,
)
from .output._tracks_reader import (
    OpenTracks as OpenTracks,
    open_tracks_file as open_tracks_file,
    read_provenance as read_provenance,
)
from .output._tracks_writer import TracksWriter as TracksWriter
from .output._trees_writer import trees_writer as trees_writer
from .truth._other_tracks import is_own_tracks_file as is_own_tracks_file, open_other_tracks as open_other_tracks
from .truth._truth_ranges import RangeTruth as RangeTruth, TruthReader as TruthReader
