// Every kernel. Each stage lists its own; a back end defines MAP and EXPAND, and then expands KERNELS.
#pragma once
#include "stages/cells.h"
#include "stages/fit.h"
#include "stages/follow.h"
#include "stages/index.h"
#include "stages/roads.h"
#include "stages/select.h"
#include "stages/tracklets.h"
#include "stages/vertex_fit.h"
#include "stages/vertices.h"

#define KERNELS                                                                                              \
  INDEX_KERNELS VERTICES_KERNELS TRACKLETS_KERNELS CELLS_KERNELS ROADS_KERNELS FOLLOW_KERNELS SELECT_KERNELS \
      FIT_KERNELS VERTEX_FIT_KERNELS
