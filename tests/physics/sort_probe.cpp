#include "model/peaks.h"

extern "C" void probe_sort(tracker::PreliminaryVertex* rows, int count) { tracker::sort_by_z(rows, count); }
