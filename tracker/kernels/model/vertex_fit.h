// Which tracks belong to a vertex, and the least-squares fit of its position. A `Line` is a TrackAtBeam: a track as a
// straight line at its closest approach to the beam. `beam_variance` is beam.sigma_xy^2 in cm^2, and `window` is
// the frame's `vertex_window` in cm.
#pragma once
#include "model/material.h"
#include "model/mixture.h"

namespace tracker {

// The variance of the z at which a track meets the beam line is  var(z) + var(beam x) t^2,  in cm^2.
template <class Line>
DEVICE float z_variance_on_beam(const Line& line, float beam_variance) {
  return line.z_variance + beam_variance * square(line.t);
}

// A track's distance from the beam has  chi2 = offset^2 / (var(offset) + var(beam x)).
template <class Line>
DEVICE float chi2_to_beam(const Line& line, float beam_variance) {
  return square(line.offset) / (line.offset_variance + beam_variance);
}

// A track may come from the beam if that chi2 is below 12.
template <class Line>
DEVICE bool meets_beam(const Line& line, float beam_variance) {
  return square(line.offset) < 12 * (line.offset_variance + beam_variance) &&
         z_variance_on_beam(line, beam_variance) > 0.f && abs(line.z) < FAR;
}

// Such a track helps to find collisions if its error in z is below three windows, so that it can tell one collision
// from the next.
template <class Line>
DEVICE bool may_be_primary(const Line& line, float beam_variance, float window) {
  return meets_beam(line, beam_variance) && z_variance_on_beam(line, beam_variance) < square(3 * window);
}

// A frame's window is vertexing.window, unless its tracks are too coarse for that. Then it is
//   window = 2 / (3 mean(1 / sigma_z)),
// so that tracks with up to twice the typical error help. The terms of the mean are integers, whose sum has no order,
// in units of 1 / (PRECISION_UNIT least_window). A term is bounded, so that one precise track hides no others.
constexpr float PRECISION_UNIT = 256.f;
template <class Line>
DEVICE int z_precision(const Line& line, float beam_variance, float least_window) {
  return (int)clamp(PRECISION_UNIT * least_window / sqrt(z_variance_on_beam(line, beam_variance)), 1.f,
                    4 * PRECISION_UNIT);
}
DEVICE float vertex_window(int tracks, int precisions, float least_window) {
  return least_window * max(2 * PRECISION_UNIT * tracks / (3.f * max(precisions, 1)), 1.f);
}

// Makes a point of the mixture from a track, which stands for `weight` tracks. A background track may lie at any
// distance from the beam, and a primary's distance has the Student density, so  stray = (1 + chi2 / 5)^3.
template <class Line>
DEVICE TrackPoint<float> track_point(const Line& line, float beam_variance, int weight) {
  constexpr float least_variance = 1e-12f;  // in cm^2; it keeps the sums of 1 / variance finite
  const float factor = student_factor(chi2_to_beam(line, beam_variance));
  TrackPoint<float> point = {};
  point.z = line.z, point.precision = 1 / sqrt(max(z_variance_on_beam(line, beam_variance), least_variance));
  point.weight = (float)weight, point.stray = 1 / (factor * factor * factor);
  return point;
}

// Returns the number of the collision that a track most likely comes from, or -1. That is the one with the highest
// tracks x density(dz) among those with  chi2 to the beam + dz^2 / (var(z) + var(collision)) < 40.
// The cut is so wide to leave room for slow, heavy particles. The collisions are in order of z.
template <class Line>
DEVICE int likeliest_collision(const Line& line, const Collision* all, int count, float beam_variance, float window) {
  constexpr float max_chi2 = 40.f;
  const float across = chi2_to_beam(line, beam_variance), own_variance = z_variance_on_beam(line, beam_variance);
  const float farthest = sqrt(max_chi2 * (own_variance + square(window)));
  float best_density = 0.f;
  int best = -1;
  for (int c = first_from(all, count, line.z - farthest); c < count && all[c].z < line.z + farthest; ++c) {
    const float distance = line.z - all[c].z, precision = 1 / sqrt(own_variance + all[c].variance);
    const float density = all[c].tracks * track_density(distance, precision);
    if (across + square(distance * precision) < max_chi2 && density > best_density) best_density = density, best = c;
  }
  return best;
}

// A vertex while it is fitted, in cm. x and y count from the beam line at the vertex's own z, so that the beam spot
// constrains them alone. The error of z is -(fx dx + fy dy) plus an independent part with `z_variance`.
struct VertexEstimate {
  float x, y, z;
  float xx, xy, yy, fx, fy, z_variance;
};

// The places of the sums of the normal equations  H step = g:  the six elements of H, and then the three of g.
struct VertexSums {
  enum { XX, YY, ZZ, XY, XZ, YZ, GX, GY, GZ, COUNT };
};

// Gives what the track in each lane adds to those sums. It has two residuals: du across the track and dz along z. With
// J the derivatives of each by the vertex, a residual adds w J J^T / var to H and w J residual / var to g, where
//   w = (nu + 2)^2 / ((nu + 4) (nu + du^2 / var(u) + dz^2 / var(z))).
// These are the weights of a Student distribution, so that decay products and hard scatters do not pull.
// `start_variance` widens both variances, in cm^2, for as long as the vertex's x and y are only the beam's.
template <class Line>
DEVICE void vertex_terms(const Line& line, const VertexEstimate& at, float start_variance, const Beam& beam,
                         Floats (&terms)[VertexSums::COUNT]) {
  // A track's weight has fallen to a half where its chi2 equals nu.
  constexpr float nu = 6.f;
  // A Student distribution holds this share of the information of a Gaussian of its scale.
  constexpr float information = (nu + 2) / (nu + 4);
  // These are the derivatives of the track's offset (u) and of its z (t) by the vertex's x, y and z.
  const Floats ux = -line.sine, uy = line.cosine, uz = ux * beam.dx_dz + uy * beam.dy_dz;
  const Floats tx = -line.t * line.cosine, ty = -line.t * line.sine, tz = 1 + tx * beam.dx_dz + ty * beam.dy_dz;
  const Floats du = line.offset + uz * (line.z - at.z) - (at.x * ux + at.y * uy),
               dz = tz * (line.z - at.z) - (at.x * tx + at.y * ty);
  const Floats over_u = 1 / (line.offset_variance + start_variance), over_z = 1 / (line.z_variance + start_variance);
  const Floats weight = information * (nu + 2) / (nu + du * du * over_u + dz * dz * over_z), wu = weight * over_u,
               wz = weight * over_z;
  const auto both = [&](Floats u, Floats t) LAMBDA { return wu * u + wz * t; };
  using S = VertexSums;
  terms[S::XX] = both(ux * ux, tx * tx), terms[S::YY] = both(uy * uy, ty * ty), terms[S::ZZ] = both(uz * uz, tz * tz);
  terms[S::XY] = both(ux * uy, tx * ty), terms[S::XZ] = both(ux * uz, tx * tz), terms[S::YZ] = both(uy * uz, ty * tz);
  terms[S::GX] = both(ux * du, tx * dz), terms[S::GY] = both(uy * du, ty * dz), terms[S::GZ] = both(uz * du, tz * dz);
}

// Starts the sums with the beam spot, which pulls x and y to 0 with the weight 1 / var(beam x). The small weight in z
// keeps H regular for a vertex without tracks.
DEVICE void beam_spot_terms(const VertexEstimate& at, const Beam& beam, float (&sums)[VertexSums::COUNT]) {
  using S = VertexSums;
  const float prior = 1 / beam.xy_variance;
  sums[S::XX] = sums[S::YY] = prior, sums[S::ZZ] = 1e-9f;
  sums[S::XY] = sums[S::XZ] = sums[S::YZ] = sums[S::GZ] = 0.f;
  sums[S::GX] = -at.x * prior, sums[S::GY] = -at.y * prior;
}

// Moves the vertex by H^-1 g, and sets its covariance to H^-1. It eliminates z, and inverts the 2 x 2 matrix that is
// left.
DEVICE void step_vertex(VertexEstimate& at, const float (&sums)[VertexSums::COUNT]) {
  using S = VertexSums;
  const float zz = sums[S::ZZ], xz = sums[S::XZ], yz = sums[S::YZ], gz = sums[S::GZ], fx = xz / zz, fy = yz / zz;
  const float xx = sums[S::XX] - fx * xz, xy = sums[S::XY] - fx * yz, yy = sums[S::YY] - fy * yz;
  const float gx = sums[S::GX] - fx * gz, gy = sums[S::GY] - fy * gz, inverse = 1 / (xx * yy - xy * xy);
  at.xx = yy * inverse, at.xy = -xy * inverse, at.yy = xx * inverse;
  at.fx = fx, at.fy = fy, at.z_variance = 1 / zz;
  const float dx = at.xx * gx + at.xy * gy, dy = at.xy * gx + at.yy * gy;
  at.x += dx, at.y += dy, at.z += gz / zz - fx * dx - fy * dy;
}

// Writes the lower triangle of the covariance in the detector's frame, in cm^2. It is formed as A A^T, where the
// columns of A are three independent errors, which keeps it positive.
DEVICE void vertex_covariance(const VertexEstimate& at, const Beam& beam, float (&covariance)[6]) {
  // The diagonal is raised by this factor, so that rounding cannot make the matrix singular.
  constexpr float margin = 1.00001f;
  const float x = sqrt(at.xx), y_with_x = at.xy / x, y = sqrt(max(at.yy - square(y_with_x), 0.f));
  const float z[3] = {-at.fx * x - at.fy * y_with_x, -at.fy * y, sqrt(at.z_variance)};
  const float rows[3][3] = {{x + beam.dx_dz * z[0], beam.dx_dz * z[1], beam.dx_dz * z[2]},
                            {y_with_x + beam.dy_dz * z[0], y + beam.dy_dz * z[1], beam.dy_dz * z[2]},
                            {z[0], z[1], z[2]}};
  const auto product = [&](int i, int j) LAMBDA {
    const float sum = rows[i][0] * rows[j][0] + rows[i][1] * rows[j][1] + rows[i][2] * rows[j][2];
    return i == j ? storable(sum * margin, FAR) : storable(sum);
  };
  UNROLL for (int i = 0; i < 3; ++i) UNROLL for (int j = 0; j <= i; ++j) covariance[i * (i + 1) / 2 + j] =
      product(i, j);
}

// A vertex is kept if it has at least two tracks, however large its errors are.
DEVICE bool is_vertex_measured(int tracks, float z_error) { return tracks >= 2 && z_error < sqrt(FAR); }

}  // namespace tracker
