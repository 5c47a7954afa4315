// The host's pairing of the two faces of stereo modules. Lengths are in cm, and angles in rad.
//
// A track that crosses such a module fires a strip on each face, and seen from the beam the two strips cross near it.
// Each strip is therefore cut down to the stretch on which strips of the other face cross it. It only moves along
// itself, so it measures across itself what it did before, and it remains one hit of the file. A strip that nothing
// crosses stays whole.
#pragma once
#include <algorithm>

#include "host/staging.h"
#include "model/hit_axes.h"

namespace tracker {

struct Vector3 {
  float x;
  float y;
  float z;

  Vector3 operator-(const Vector3& b) const { return {x - b.x, y - b.y, z - b.z}; }
  Vector3 operator*(float factor) const { return {x * factor, y * factor, z * factor}; }
  float dot(const Vector3& b) const { return x * b.x + y * b.y + z * b.z; }
  Vector3 cross(const Vector3& b) const { return {y * b.z - z * b.y, z * b.x - x * b.z, x * b.y - y * b.x}; }
  float length() const { return sqrt(dot(*this)); }
};
KEEP_ORDER(Vector3, MEMBER(x), MEMBER(y), MEMBER(z));

struct Strip {
  int group;  // Layers that lie as close as two faces have one group.
  float phi;  // This is the azimuth of its centre, and it covers `reach` to either side.
  float reach;
  int row;  // It counts from the frame's first row.
  Vector3 centre;
  Vector3 direction;
  Vector3 normal;
  float sigma_u;
  float sigma_v;
  // Between two faces that are 1 cm apart, a soft track leaves the line from the beam by this distance.
  float drift;
};

// The stretch of a strip on which others cross it, as distances from its centre.
struct Crossings {
  float low = FAR, high = -FAR, variance = 0.f;

  void add(float at, float own_variance) {
    low = min(low, at), high = max(high, at), variance = max(variance, own_variance);
  }
  bool exist() const { return low <= high; }
  float middle() const { return 0.5f * (low + high); }
  float sigma() const { return sqrt(variance + 0.25f * square(high - low)); }
};

struct StereoModel {
  float widest_gap;  // The faces of a module are at most so far apart.
  float soft_k;      // This is the curvature of a soft track, in 1/cm.

  static constexpr float HALF_LENGTH = 1.7321f;  // A strip ends so many of its errors from its centre.
  // A curved track makes the strips cross a little beside itself, and so perhaps beyond their ends.
  static constexpr float LONGEST_OVERHANG = 0.5f * HALF_LENGTH, OVERHANG_SIGMAS = 2.5f;
  // Strips that differ by less than this angle are taken as parallel, and so are sensors by twice as much.
  static constexpr float LEAST_ANGLE = 0.01f;

  // A track from the beam meets the radius at  sin(angle) = k r / 2.  Decay products do so at an angle even without a
  // field. The way through a disc is r / |z| times as long, transversely, as that through a cylinder.
  float drift_at(float r, float z, bool is_disc) const {
    const float sine = clamp(0.5f * soft_k * r, 0.1f, 0.7f);
    return sine / sqrt(1.f - square(sine)) * (is_disc ? r / max(abs(z), LEAST_FACING * r) : 1.f);
  }

  // Returns how far from its centre a strip meets the plane through the beam and another strip.
  static float crossing(const Strip& own, const Strip& other) {
    const Vector3 plane = other.centre.cross(other.direction);
    return (other.centre - own.centre).dot(plane) / own.direction.dot(plane);
  }
  static bool is_on(const Strip& strip, float at, float sigma) {
    return abs(at) < HALF_LENGTH * strip.sigma_v + min(OVERHANG_SIGMAS * sigma, LONGEST_OVERHANG * strip.sigma_v);
  }

  // Notes where a strip of the other face crosses `own`, if it does. With theta the angle between the two,
  //   variance = (sigma_u^2 + sigma_u'^2 + (gap drift)^2) / sin^2(theta).
  // Without `knows_normals`, a cylinder's sensors count as parallel.
  void try_pair(const Strip& own, const Strip& other, bool knows_normals, Crossings& found) const {
    const Vector3 apart = other.centre - own.centre;
    const float gap = abs(apart.dot(own.normal));
    if (!(gap < widest_gap) || abs(apart.dot(own.direction)) > 2.f * HALF_LENGTH * (own.sigma_v + other.sigma_v))
      return;
    if (knows_normals && own.normal.cross(other.normal).length() > 2.f * LEAST_ANGLE) return;
    const float sine = abs(own.direction.cross(other.direction).dot(own.normal));
    if (!(sine > LEAST_ANGLE)) return;
    const float variance = (square(own.sigma_u) + square(other.sigma_u) + square(gap * own.drift)) / square(sine);
    const float at = crossing(own, other), end = HALF_LENGTH * own.sigma_v;
    if (is_on(own, at, sqrt(variance)) && is_on(other, crossing(other, own), sqrt(variance)))
      found.add(clamp(at, -end, end), variance);
  }
};

// Pairs the strips of each frame. The new columns start as copies of the old ones.
struct PairStrips {
  FrameColumns in;
  OptionalColumns optional;
  const u8* is_good;  // It is set for the frames whose values are all finite.
  const Layer* layers;
  const int* groups;
  Strip* strips;  // It has room for each row.
  float* new_x;
  float* new_y;
  float* new_z;
  float* new_sigma_v;
  float* new_strip_angle;
  StereoModel model;
  float beam_x;
  float beam_y;
  static constexpr int grain = 1;

  // A strip with more neighbours in phi than this stays whole, which bounds the work on a noisy module.
  static constexpr int MOST_NEIGHBOURS = 4096;

  // Lists the long strips among `count` rows from `first` on, of the frame whose rows start at `base`.
  void list_lanes(i64 base, i64 first, int count, Strip*& end) const {
    const auto row = [&](int e) { return first + min(e, count - 1); };
    const auto layer = [&](int e) -> const Layer& { return layers[in.accepts(row(e)) ? in.layer[row(e)] : 0]; };
    const Floats x = EACH(in.x[row(e)]), y = EACH(in.y[row(e)]), phi = atan2(y - beam_y, x - beam_x);
    const auto axes = axes_of_hits(optional, EACH_INT((int)row(e)), layer, x, y);
    for (int e = 0; e < count; ++e) {
      const Vector3 u = {lane(axes.ux, e), lane(axes.uy, e), lane(axes.uz, e)},
                    v = {lane(axes.vx, e), lane(axes.vy, e), lane(axes.vz, e)};
      if (!in.accepts(row(e)) || !(v.length() > LONG_STRIP)) continue;
      Strip& strip = *end++;
      strip.group = groups[in.layer[row(e)]], strip.phi = lane(phi, e), strip.row = (int)(row(e) - base);
      strip.centre = {lane(x, e) - beam_x, lane(y, e) - beam_y, in.z[row(e)]};
      strip.sigma_u = u.length(), strip.sigma_v = v.length(), strip.direction = v * (1 / strip.sigma_v);
      strip.normal = (u * (1 / strip.sigma_u)).cross(strip.direction);
      const float r2 = square(strip.centre.x) + square(strip.centre.y), r = sqrt(r2);
      const float longest = StereoModel::HALF_LENGTH + StereoModel::LONGEST_OVERHANG;
      // The inner end of a strip on a disc covers the larger angle.
      const float inner_r = max(r - longest * sqrt(square(v.x) + square(v.y)), 0.25f * r);
      strip.reach = longest * abs(strip.centre.cross(v).z) / (r * inner_r);
      strip.drift = model.drift_at(r, strip.centre.z, layer(e).is_disc);
    }
  }

  // Returns the crossings of one of a group's `count` strips, which are in order of phi.
  Crossings crossings_of(const Strip* group, int count, int own, float widest_reach, bool knows_normals) const {
    Crossings found;
    const float window = min(group[own].reach + widest_reach, 1.f);
    for (const int step : {1, -1})
      for (int i = 1; i < count; ++i) {
        const int place = own + step * i, wraps = (place >= count) - (place < 0);
        const Strip& other = group[place - wraps * count];
        if (!(abs(other.phi + wraps * 2 * PI - group[own].phi) <= window)) break;
        if (i > MOST_NEIGHBOURS) return {};
        model.try_pair(group[own], other, knows_normals, found);
      }
    return found;
  }

  // Cuts a strip down to its crossings, unless that gains nothing or would take it off its layer.
  void shorten(const Strip& strip, i64 row, const Crossings& found) const {
    if (!found.exist() || !(found.sigma() < strip.sigma_v)) return;
    const Vector3 shift = strip.direction * found.middle();
    const float x = in.x[row] + shift.x, y = in.y[row] + shift.y, z = in.z[row] + shift.z;
    if (!in.acceptance[in.layer[row]].holds(x, y, z)) return;
    new_x[row] = x, new_y[row] = y, new_z[row] = z, new_sigma_v[row] = found.sigma();
    // On a disc, the angle counts from the radial direction at the hit, which has turned.
    if (layers[in.layer[row]].is_disc)
      new_strip_angle[row] +=
          lane(atan2(splat(in.x[row] * y - in.y[row] * x), splat(in.x[row] * x + in.y[row] * y)), 0);
  }

  void operator()(int frame) const {
    if (!is_good[frame]) return;
    const i64 base = in.offsets[frame], last = in.offsets[frame + 1];
    Strip *group = strips + base, *end = group;
    for (i64 first = base; first < last; first += WIDTH)
      list_lanes(base, first, (int)min(last - first, (i64)WIDTH), end);
    std::sort(group, end,
              [](const Strip& a, const Strip& b) { return a.group != b.group ? a.group < b.group : a.phi < b.phi; });
    for (int count = 0; group < end; group += count) {
      float widest_reach = 0.f;
      for (count = 0; group + count < end && group[count].group == group->group; ++count)
        widest_reach = max(widest_reach, group[count].reach);
      const bool knows_normals = optional.sensor_phi || layers[in.layer[base + group->row]].is_disc;
      // Parallel strips along z have no reach, and cross nowhere.
      for (int own = 0; own < count && widest_reach > 0.f; ++own)
        shorten(group[own], base + group[own].row, crossings_of(group, count, own, widest_reach, knows_normals));
    }
  }
};

}  // namespace tracker
