// The functions of kernels/core/maths.h, and `arc`, over arrays, in lanes if `in_lanes`, where `count` is a multiple of
// WIDTH.
#include "model/helix.h"

using namespace tracker;

template <class Function>
void apply(const float* a, const float* b, float* out, int count, int in_lanes, Function function) {
  for (int i = 0; i < count; i += in_lanes ? WIDTH : 1)
    if (in_lanes)
      store(out + i, function(load(a + i), load(b + i)));
    else
      out[i] = function(a[i], b[i]);
}

#define PROBE(name, ...)                                                                                \
  extern "C" void probe_##name(const float* as, const float* bs, float* out, int count, int in_lanes) { \
    apply(as, bs, out, count, in_lanes, [](auto a, auto b) { __VA_ARGS__; });                           \
  }

PROBE(azimuth, return tracker::atan2(a, b))
PROBE(sine, auto sine = a; sine_cosine(a, sine, b); return sine)
PROBE(cosine, auto sine = a; sine_cosine(a, sine, b); return b)
PROBE(logarithm, return tracker::log(a))
PROBE(arc, return arc(a, b))
