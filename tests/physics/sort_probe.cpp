#include "model/peaks.h"

extern "C" void probe_sort(tracker::SeedVertex* rows, int count) { tracker::sort_by_z(rows, count); }
