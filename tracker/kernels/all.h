// This header brings in every kernel. Each stage lists its own. A back end defines MAP and EXPAND, and then expands
// KERNELS.
#pragma once
#include "stages/cells.h"
#include "stages/fit.h"
#include "stages/follow.h"
#include "stages/index.h"
#include "stages/overlaps.h"
#include "stages/roads.h"
#include "stages/select.h"
#include "stages/straight_fit.h"
#include "stages/track_lists.h"
#include "stages/tracklets.h"
#include "stages/vertex_fit.h"
#include "stages/vertices.h"

#define KERNELS                                                                                              \
  INDEX_KERNELS VERTICES_KERNELS TRACKLETS_KERNELS CELLS_KERNELS ROADS_KERNELS FOLLOW_KERNELS SELECT_KERNELS \
      OVERLAPS_KERNELS TRACK_LISTS_KERNELS STRAIGHT_FIT_KERNELS FIT_KERNELS VERTEX_FIT_KERNELS
