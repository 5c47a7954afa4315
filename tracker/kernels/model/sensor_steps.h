// Geant4 may cross one sensor in several steps, and leaves a hit for each. They lie one behind the other, while the
// hits of two particles lie side by side in the sensor's plane. These cuts tell the two apart before any track is
// known. Lengths are in cm.
#pragma once
#include "model/grid.h"

namespace tracker {

// Hits that are no further apart in depth are taken to lie in one plane.
constexpr float LEAST_STEP = 2e-4f;

// Returns how far apart in depth rounding can put two hits of one plane at the radius r. Text files keep as few as six
// digits. That shows in the radius of a cylinder, but the hits of a disc all round to the same z.
DEVICE float depth_rounding(float r, bool is_disc) { return LEAST_STEP + (is_disc ? 0.f : 1e-5f * r); }

// Returns the largest slope in r-phi that the sensors can have against their layer. A flat sensor of width w and slope
// s spreads its hits over a depth of at least s w / 4, and no sensor is narrower than 1 cm or steeper than 45 degrees.
// A few hits do not show that depth.
DEVICE float steepest_sensor(const LayerGrid& grid) {
  constexpr int telling_hits = 8;
  constexpr float narrowest = 1.f;
  return grid.hits < telling_hits ? 1.f : min(4.f * (grid.depth_high - grid.depth_low) / narrowest, 1.f);
}

// Tells whether no plane with at most this slope in r-phi holds both hits:  |through| > slope |around| + rounding.
DEVICE bool leaves_plane(float through, float around, float slope, float rounding) {
  return abs(through) > slope * abs(around) + rounding;
}

// The cuts of one layer.
struct StepModel {
  float thickest;      // Hits that are further apart in depth lie on two sensors.
  float around_error;  // The two hits may miss their common line by so much in r-phi,
  float along_error;   // and by so much in the span.
  float tangent;       // This is the largest tangent of the angle between a track and the radius.
  float z_low;         // Tracks come from this range of z.
  float z_high;
  float span_reach;  // No two steps are further apart in the span.
  int is_disc;

  // A track gains no more radius than this for each cm of depth on a disc.
  static constexpr float FLATTEST = 3.f;
  // A sensor whose orientation is given may still be off by this angle, in rad.
  static constexpr float KNOWN_SLOPE = 0.02f;

  // This is a first look at whether a hit at the radius r can be a further step of another one, from which it is dr,
  // dphi and dz away. It passes all that `is_along_track` does.
  DEVICE Mask may_follow(Floats r, Floats dr, Floats dphi, Floats dz) const {
    const Floats through = is_disc ? abs(dz) : dr;
    const float around_reach = 1.001f * tangent * thickest * (is_disc ? FLATTEST : 1.f) + around_error;
    return (through > LEAST_STEP) & (through < thickest) & (abs(is_disc ? dr : dz) < span_reach) &
           (abs(r * dphi) < around_reach);
  }

  // Tells whether a track can have come to the hit at (r, z) by this way within one sensor, whose depth counts
  // away from the centre. A straight line from z0
  // gains the span  m = (z - z0) / r  on a cylinder, or  m = r / |z - z0|  on a disc, for each cm of depth. A curved
  // one gains up to sec = sqrt(1 + tangent^2) times more or less. So
  //   LEAST_STEP < through < thickest,
  //   |around| < tangent (the radius gained) + around_error,
  //   min(m through) - along_error < along < max(m through) + along_error.
  DEVICE bool is_along_track(const LayerVector<float>& way, float r, float z) const {
    if (!(way.through > LEAST_STEP && way.through < thickest)) return false;
    const float sec = sqrt(1.f + square(tangent)), nearest = max(max(z - z_high, z_low - z), r / FLATTEST);
    const float low = is_disc ? r / max(max(z - z_low, z_high - z), nearest) : (z - z_high) / r,
                high = is_disc ? r / nearest : (z - z_low) / r;
    return abs(way.around) < tangent * way.through * (is_disc ? high : 1.f) + around_error &&
           way.along > min(low * sec, low / sec) * way.through - along_error &&
           way.along < max(high * sec, high / sec) * way.through + along_error;
  }
};

// Tells whether the hit `later` is a further step of the particle that left `earlier`. Their r and phi count from the
// beam line. The sensor's plane is that of the optional columns, or else any that `steepest_sensor` allows.
DEVICE bool is_further_step(const SortedHit& earlier, const SortedHit& later, const StepModel& model,
                            const OptionalColumns& optional, const LayerGrid& grid) {
  const RawHit& hit = later.raw;
  const float dx = hit.x - earlier.raw.x, dy = hit.y - earlier.raw.y, dz = hit.z - earlier.raw.z,
              dr = later.r - earlier.r;
  LayerVector<float> way = {later.r * (later.phi - earlier.phi), model.is_disc ? dr : dz,
                            !model.is_disc                             ? dr
                            : 2.f * hit.z > model.z_low + model.z_high ? dz
                                                                       : -dz};
  if (!model.is_along_track(way, later.r, hit.z)) return false;

  const float rounding = depth_rounding(later.r, model.is_disc);
  const bool has_phi = optional.sensor_phi && !model.is_disc, is_tilted = optional.is_tilted(hit.row);
  if (!has_phi && !is_tilted) return leaves_plane(way.through, way.around, steepest_sensor(grid), rounding);
  if (model.is_disc) way.through = dz;
  if (has_phi) {
    // Sensors that face different ways are two sensors.
    if (optional.sensor_phi[hit.row] != optional.sensor_phi[earlier.raw.row]) return false;
    float sine, cosine;
    sine_cosine(optional.sensor_phi[hit.row], sine, cosine);
    way.around = dy * cosine - dx * sine, way.through = dx * cosine + dy * sine;
  }
  return leaves_plane(optional.axes_of(hit.row).normal.dot(way), way.around, StepModel::KNOWN_SLOPE, rounding);
}

}  // namespace tracker
