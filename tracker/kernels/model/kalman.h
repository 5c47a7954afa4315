// A Kalman filter that knows no surface. Its state is a point on a helix, and its errors lie in the plane across
// the track's transverse direction: u to the left, z, phi, t and k. Each lane holds one track.
#pragma once
#include "model/material.h"

namespace tracker {

struct Kalman {
  enum { U, Z, PHI, T, K, SIZE };
  Floats x, y, z, cosine, sine, t, k, chi2;
  Floats lower[15];

  DEVICE Floats& cov(int i, int j) { return lower[i > j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i]; }

  DEVICE void keep_where(Mask mask, const Kalman& other) {
    const auto keep = [&](Floats& own, Floats theirs) LAMBDA { own = mask ? theirs : own; };
    keep(x, other.x), keep(y, other.y), keep(z, other.z), keep(cosine, other.cosine), keep(sine, other.sine);
    keep(t, other.t), keep(k, other.k), keep(chi2, other.chi2);
    UNROLL for (int i = 0; i < 15; ++i) keep(lower[i], other.lower[i]);
  }

  // Turns the direction by the angle whose half has this tangent.
  DEVICE void turn(Floats half_tangent) {
    const Floats norm = 1.f / (1.f + square(half_tangent)), c = (1.f - square(half_tangent)) * norm,
                 s = 2.f * half_tangent * norm;
    const Floats turned = cosine * c - sine * s;
    sine = sine * c + cosine * s;
    cosine = turned;
  }

  // Moves along the helix to its closest transverse approach to a point, and returns the signed path.
  DEVICE Floats move_to(Floats to_x, Floats to_y) {
    const Floats dx = to_x - x, dy = to_y - y, a = dx * cosine + dy * sine, b = dy * cosine - dx * sine;
    const Floats inward = 1.f - k * b, distance = sqrt(square(k * a) + square(inward));
    const Floats tangents = 2.f * a / max(distance + inward, 1e-6f), half = 0.5f * k * tangents,
                 secant2 = 1.f + half * half;
    const Floats quarter = 1.f / (1.f + sqrt(secant2)),
                 path = 2.f * tangents * quarter * atan_ratio(square(half * quarter));
    const Floats ahead = tangents / secant2, aside = ahead * half, drift = 0.5f * tangents * ahead;
    const Floats turn_sine = k * ahead, turn_cosine = 1.f - k * aside;
    const Floats lag = k * path * path * path * (1 / 6.f) * (1.f - 0.05f * square(k * path));

    // From the equation u'' = -k^2 u + dk; a track on the inside of the turn has the shorter path.
    const auto transport = [&](Floats& du, Floats& dz, Floats& dphi, Floats dt, Floats dk) LAMBDA {
      const Floats u = du;
      dz += path * dt - t * (turn_sine * u + aside * dphi + lag * dk);
      du = turn_cosine * u + ahead * dphi + drift * dk;
      dphi = turn_cosine * dphi - k * turn_sine * u + ahead * dk;
    };
    Floats full[SIZE][SIZE];
    UNROLL for (int j = 0; j < SIZE; ++j) {
      UNROLL for (int i = 0; i < SIZE; ++i) full[i][j] = cov(i, j);
      transport(full[U][j], full[Z][j], full[PHI][j], full[T][j], full[K][j]);
    }
    UNROLL for (int i = 0; i < SIZE; ++i) {
      if (i < T) transport(full[i][U], full[i][Z], full[i][PHI], full[i][T], full[i][K]);
      UNROLL for (int j = 0; j <= i; ++j) cov(i, j) = i < T ? full[i][j] : full[j][i];
    }

    x += ahead * cosine - aside * sine;
    y += ahead * sine + aside * cosine;
    z += t * path;
    turn(half);
    return path;
  }

  // The errors of a hit, projected along the track into the plane of the state.
  struct Errors {
    Floats uu, uz, zz;
  };

  DEVICE void measure(Floats hit_x, Floats hit_y, Floats hit_z, const Errors& errors) {
    const Floats du = (hit_y - y) * cosine - (hit_x - x) * sine, dz = hit_z - z;
    const Floats suu = cov(U, U) + errors.uu, suz = cov(U, Z) + errors.uz, szz = cov(Z, Z) + errors.zz;
    const Floats inverse = 1.f / (suu * szz - suz * suz), wuu = szz * inverse, wuz = -suz * inverse,
                 wzz = suu * inverse;
    Floats with_u[SIZE], with_z[SIZE], gain_u[SIZE], gain_z[SIZE], shift[SIZE];
    UNROLL for (int i = 0; i < SIZE; ++i) {
      with_u[i] = cov(i, U), with_z[i] = cov(i, Z);
      gain_u[i] = with_u[i] * wuu + with_z[i] * wuz;
      gain_z[i] = with_u[i] * wuz + with_z[i] * wzz;
      shift[i] = gain_u[i] * du + gain_z[i] * dz;
    }
    UNROLL for (int i = 0; i < SIZE; ++i) {
      // The measured columns equal gain times errors, which is free of cancellation.
      cov(i, U) = gain_u[i] * errors.uu + gain_z[i] * errors.uz;
      if (i >= Z) cov(i, Z) = gain_u[i] * errors.uz + gain_z[i] * errors.zz;
      UNROLL for (int j = PHI; j <= i; ++j) cov(i, j) -= gain_u[i] * with_u[j] + gain_z[i] * with_z[j];
    }
    chi2 += du * du * wuu + 2.f * du * dz * wuz + dz * dz * wzz;
    x -= shift[U] * sine;
    y += shift[U] * cosine;
    z += shift[Z];
    t += shift[T];
    k += shift[K];
    turn(0.5f * shift[PHI]);
  }

  // Material between here and the last point, as that of cylinders: x/X0, and the sums of effective x/X0 times the
  // distance to the powers 0, 1 and 2.
  struct Matter {
    Floats thickness, effective, first_moment, second_moment;
  };

  // Scattering, and the energy that a pion of curvature `typical` had before it crossed the material.
  DEVICE void cross_inwards(const Matter& matter, Floats typical, const Conditions& conditions) {
    const Floats sec2 = 1.f + t * t, in_phi = conditions.pion_scattering(square(typical), sec2), in_t = in_phi * sec2;
    cov(U, U) += in_phi * matter.second_moment;
    cov(U, PHI) -= in_phi * matter.first_moment;
    cov(PHI, PHI) += in_phi * matter.effective;
    cov(Z, Z) += in_t * matter.second_moment;
    cov(Z, T) -= in_t * matter.first_moment;
    cov(T, T) += in_t * matter.effective;
    // A kink in t keeps the momentum, and so changes k.
    cov(T, K) += in_phi * matter.effective * t * typical;
    cov(Z, K) -= in_phi * matter.first_moment * t * typical;

    constexpr float straggling = 0.2f;  // the rms of the loss, as a share of its mean
    const Floats gain = conditions.momentum_loss(typical, sec2, matter.thickness);
    k /= 1.f + gain;
    cov(K, K) += square(typical) * (in_phi * matter.effective * t * t / sec2 + square(straggling * gain));
  }
};

}  // namespace tracker
