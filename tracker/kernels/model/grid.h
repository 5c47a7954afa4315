// How kernels find hits: each layer of each frame has a grid, with bins in span (rows) and phi (columns).
//
// A hit has three numbers in a batch. Its "row" is its place in the input. Its "sorted" number runs by layer, frame and
// bin. A pass sees only the unused hits, numbered in that same order; a plain "hit" is such a number.
#pragma once
#include "model/detector.h"

namespace tracker {

// Its floats are the columns of tracker/data/_hits.py. It starts with the position.
struct RawHit {
  float x;
  float y;
  float z;
  float sensor_phi;  // FAR if the input has none
  int row;
  int frame;
};
template <class T>
struct RawStart {
  T x;
  T y;
  T z;
  T sensor_phi;
};
constexpr int HIT_FLOATS = sizeof(RawHit) / sizeof(float) - 2;

// The optional columns that are not staged with a layer, since few files have them. They have a value for each row of
// the input, and each is null if the input has none.
struct GivenErrors {
  const float* sigma_u;
  const float* sigma_v;
  const float* strip_angle;

  // A sensor measures along u, which is turned by `angle` from r-phi towards the span, and along v.
  struct Sensor {
    float u_variance, v_variance, angle;
  };

  DEVICE bool any() const { return sigma_u || sigma_v || strip_angle; }

  // Within the range that a layer's resolution may have.
  DEVICE static float variance(float sigma) { return square(clamp(sigma, 1e-5f, 10.f)); }

  // What a hit does not have is its layer's. The strips of a disc's module are radial only at its centre. Where their
  // direction is not given, v leaks into r-phi as far as the layer's resolution admits, and by no more than this angle.
  DEVICE Sensor of(int row, const Layer& layer) const {
    constexpr float module_angle = 0.045f;
    const HitVariance<float>& all = layer.variance;
    const float layer_u = all.rphi - all.alignment, layer_v = max(all.r, all.z) - all.alignment;
    const float v = sigma_v && sigma_v[row] > 0.f ? variance(sigma_v[row]) : layer_v;
    const float u = sigma_u && sigma_u[row] > 0.f ? variance(sigma_u[row]) : layer_u;
    if (strip_angle && strip_angle[row] != 0.f) return {u, v, strip_angle[row]};
    return {layer.is_disc ? max(u, v * min(layer_u / layer_v, square(module_angle))) : u, v, 0.f};
  }

  // Along the layer's own directions, without the correlation.
  DEVICE HitVariance<float> variance_of(int row, const Layer& layer) const {
    const Sensor sensor = of(row, layer);
    float sine, cosine;
    sine_cosine(sensor.angle, sine, cosine);
    const float alignment = layer.variance.alignment, swapped = square(sine) * (sensor.v_variance - sensor.u_variance);
    const float rphi = sensor.u_variance + swapped + alignment, span = sensor.v_variance - swapped + alignment;
    return {rphi, layer.is_disc ? span : alignment, layer.is_disc ? alignment : span, alignment};
  }
};

struct SortedHit {
  RawHit raw;
  float r;
  float phi;
  int layer;
};

struct LayerGrid {
  int first_hit;  // among the sorted hits
  int hits;
  int first_in_output;  // in the order of the output, which runs by frame, then layer
  int first_bin;
  int rows;
  int columns;  // a power of two
  float span_low;
  float rows_per_cm;
  float columns_per_rad;
  float depth_low;  // of the hits that it has, as seen from the beam
  float depth_high;

  template <class T>
  DEVICE auto row(T span) const {
    return to_int(clamp((span - span_low) * rows_per_cm, 0.f, rows - 1.f));
  }
  // Not yet wrapped; phi may lie a turn outside its range.
  template <class T>
  DEVICE auto column(T phi) const {
    return to_int((clamp(phi, -3 * PI, 3 * PI) + 3 * PI) * columns_per_rad);
  }
  DEVICE int in_output(int sorted) const { return first_in_output + sorted - first_hit; }
};

template <class T>
struct QUADS Position {
  T x;
  T y;
  T z;
  T r;
};

// The hits that are unused when a pass starts, with x, y, r and phi taken from the beam line at each one's z.
// That shear keeps a straight line straight, and changes a helix only in second order.
// What is scanned has a column of its own; what is looked up comes in one load.
struct Hits {
  const Position<float>* at;
  const float* span;
  const float* phi;
  const float* density;  // unused hits per cm^2 nearby
  const int* frame;
  const u8* layer;
  const HitVariance<float>* variance;  // null if hits have their layers' errors

  // Of hit(e), on a layer whose own is of_layer(e).
  template <class Hit, class OfLayer>
  DEVICE HitVariance<Floats> variances(Hit hit, OfLayer of_layer) const {
    return variance ? GATHER(HitVariance, variance[hit(e)]) : GATHER(HitVariance, of_layer(e));
  }
  // The same, where all lanes are on one layer.
  template <class Hit>
  DEVICE HitVariance<Floats> variances_on(Hit hit, const HitVariance<float>& of_layer) const {
    if (variance) return GATHER(HitVariance, variance[hit(e)]);
    return {splat(of_layer.rphi), splat(of_layer.r), splat(of_layer.z), splat(of_layer.alignment)};
  }
};

// Part of a grid, one in each lane of T.
template <class T>
struct Window {
  T phi, half_width, span_low, span_high;
};
DEVICE Window<float> window_in_lane(const Window<Floats>& in, int e) {
  return {lane(in.phi, e), lane(in.half_width, e), lane(in.span_low, e), lane(in.span_high, e)};
}

struct HitIndex {
  const LayerGrid* grids;
  const int* bin_start;  // among the sorted hits
  const int* rank;       // from a sorted hit to the first unused hit that is not before it
  int layers;

  DEVICE const LayerGrid& grid(int frame, int layer) const { return grids[frame * layers + layer]; }
  DEVICE Range unused(const LayerGrid& of) const { return {rank[of.first_hit], rank[of.first_hit + of.hits]}; }
  DEVICE int first_in(int bin) const { return rank[bin_start[bin]]; }

  // Before the scans of all lanes, so that their first reads wait for memory together.
  DEVICE void expect(const Hits& hits, const LayerGrid& in, int row, int column) const {
    if (!HAS_QUEUES || !in.hits) return;
    const int first = first_in(in.first_bin + row * in.columns + (column & (in.columns - 1)));
    prefetch(hits.span + first), prefetch(hits.phi + first), prefetch(hits.at + first);
  }

  // Calls visit(first, lanes) until each unused hit in the window has been `first` plus the number of a set lane.
  // `rows` and `columns` are the bins that cover the window, both ends included.
  template <class Visit>
  DEVICE void scan(const Hits& hits, const LayerGrid& in, const Window<float>& window, Range rows, Range columns,
                   Visit visit) const {
    const int stride = in.columns;
    int column = columns.begin & (stride - 1);
    for (int left = min(columns.end - columns.begin + 1, stride); left > 0; column = 0) {
      const int width = min(left, stride - column);
      const int* bin = bin_start + (in.first_bin + rows.begin * stride + column);
      for (int row = rows.begin; row <= rows.end; ++row, bin += stride) {
        int first = rank[bin[0]];
        const int end = rank[bin[width]];
        // An empty run costs a CPU less than the branch that would skip it.
        if (!HAS_QUEUES && first == end) continue;
        do {
          const Floats span = load(hits.span + first), turn = abs(load(hits.phi + first) - window.phi);
          visit(first, first_lanes(end - first) & lanes_set((span >= window.span_low) & (span <= window.span_high) &
                                                            (min(turn, 2 * PI - turn) <= window.half_width)));
        } while ((first += WIDTH) < end);
      }
      left -= width;
    }
  }
  // The bins that cover the window of each lane, in its own grid. Lanes that are not `wanted` may hold anything.
  struct Bins {
    Ints low_row, high_row, low_column, high_column;
    DEVICE Range rows(int e) const { return {lane(low_row, e), lane(high_row, e)}; }
    DEVICE Range columns(int e) const { return {lane(low_column, e), lane(high_column, e)}; }
  };
  DEVICE Bins bins_of(const Hits& hits, const LayerGrid* const* in, const Window<Floats>& window, u32 wanted) const {
    const Floats low = EACH(in[e]->span_low), per_cm = EACH(in[e]->rows_per_cm), per_rad = EACH(in[e]->columns_per_rad);
    const Floats last = to_float(EACH_INT(in[e]->rows)) - 1.f;
    const auto row = [&](Floats span) LAMBDA { return to_int(min(max((span - low) * per_cm, 0.f), last)); };
    const auto column = [&](Floats phi) LAMBDA { return to_int((clamp(phi, -3 * PI, 3 * PI) + 3 * PI) * per_rad); };
    const Bins bins = {row(window.span_low), row(window.span_high), column(window.phi - window.half_width),
                       column(window.phi + window.half_width)};
    for (int e = 0; e < WIDTH; ++e)
      if (wanted >> e & 1) expect(hits, *in[e], lane(bins.low_row, e), lane(bins.low_column, e));
    return bins;
  }
  // Calls visit(hit) for each unused hit in the window.
  template <class Visit>
  DEVICE void for_hits(const Hits& hits, const LayerGrid& in, const Window<float>& window, Range rows, Range columns,
                       Visit visit) const {
    scan(hits, in, window, rows, columns, [&](int first, u32 lanes) LAMBDA {
      for (; lanes; lanes &= lanes - 1) visit(first + lowest_bit(lanes));
    });
  }
  template <class Visit>
  DEVICE void for_hits(const Hits& hits, const LayerGrid& in, const Window<float>& window, Visit visit) const {
    for_hits(hits, in, window, {in.row(window.span_low), in.row(window.span_high)},
             {in.column(window.phi - window.half_width), in.column(window.phi + window.half_width)}, visit);
  }
};

}  // namespace tracker
