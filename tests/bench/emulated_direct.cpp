// The emulator's entry points, and those of the direct tracklet kernel.
#include "../runtime/emulated_entries.cpp"
// It needs the emulator's CUDA keywords.
#include "../../benchmarks/direct_tracklets.cu"

typedef FindTracklets DirectTracklets;
SIZE_OF(DirectTracklets)
CALLER(DirectTracklets, count)
CALLER(DirectTracklets, fill)
