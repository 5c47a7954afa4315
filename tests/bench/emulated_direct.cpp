// The emulator's entry points, and those of the direct tracklet kernel.
#include "../runtime/emulated_entries.cpp"
// It needs the emulator's CUDA keywords.
#include "../../benchmarks/direct_tracklets.cu"

CALLER(DirectTracklets_count, Bundle<FindTracklets>)
CALLER(DirectTracklets_fill, Bundle<FindTracklets>)
