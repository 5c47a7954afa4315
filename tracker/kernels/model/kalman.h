// This Kalman filter knows no surface. Its state is a point on a helix, and its errors lie in the plane across the
// track's transverse direction: u to the left and z (in cm), phi (in rad), t, and k (in 1/cm). Each lane holds one
// track.
#pragma once
#include "model/field.h"
#include "model/hit_axes.h"
#include "model/material.h"

namespace tracker {

// The material between the state and the last point, as that of cylinders. `thickness` is its x/X0. The other three are
// the sums of effective x/X0 times the distance from the state, in cm, to the powers 0, 1 and 2.
struct Matter {
  Floats thickness, effective, first_moment, second_moment;

  // Gas is spread evenly, so its moments are 1, 1/2 and 1/3 of its effective thickness, which is 0.6 of its x/X0.
  DEVICE static Matter of_gas(Floats length, const Conditions& conditions) {
    const Floats gas = length * conditions.gas;
    return {gas, 0.6f * gas, 0.3f * gas * length, 0.2f * gas * square(length)};
  }
  DEVICE void add(Floats own_thickness, Floats own_effective, Floats distance) {
    thickness += own_thickness, effective += own_effective;
    first_moment += own_effective * distance, second_moment += own_effective * square(distance);
  }
};
KEEP_ORDER(Matter, MEMBER(thickness), MEMBER(effective), MEMBER(first_moment), MEMBER(second_moment));

// A state of the filter as it is kept between two kernels.
template <class T>
struct QUADS KeptState {
  T x;
  T y;
  T z;
  T cosine;
  T sine;
  T t;
  T k;
  T local;
  T lower[15];
  T padding;
};

struct Kalman {
  enum { U, Z, PHI, T, K, SIZE };
  Floats x, y, z, cosine, sine, t, k, chi2;
  Floats local;  // The curvature on the last step was this times k. It is 1 in a uniform field.
  // This is the lower triangle of the covariance, row by row.
  Floats lower[15];

  DEVICE Floats& cov(int i, int j) { return lower[i > j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i]; }
  DEVICE const Floats& cov(int i, int j) const { return lower[i > j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i]; }

  // Takes the other state in the lanes of the mask.
  DEVICE void keep_where(Mask mask, const Kalman& other) {
    const auto keep = [&](Floats& own, Floats theirs) LAMBDA { own = mask ? theirs : own; };
    keep(x, other.x), keep(y, other.y), keep(z, other.z), keep(cosine, other.cosine), keep(sine, other.sine);
    keep(t, other.t), keep(k, other.k), keep(chi2, other.chi2), keep(local, other.local);
    UNROLL for (int i = 0; i < 15; ++i) keep(lower[i], other.lower[i]);
  }

  DEVICE KeptState<Floats> kept() const {
    KeptState<Floats> own = {};
    own.x = x, own.y = y, own.z = z, own.cosine = cosine, own.sine = sine, own.t = t, own.k = k, own.local = local;
    UNROLL for (int i = 0; i < 15; ++i) own.lower[i] = lower[i];
    return own;
  }
  // Returns a kept state with its covariance times `widening`, and without its chi2.
  DEVICE static Kalman resumed(const KeptState<Floats>& kept, Floats widening) {
    Kalman own = {};
    own.x = kept.x, own.y = kept.y, own.z = kept.z, own.cosine = kept.cosine, own.sine = kept.sine;
    own.t = kept.t, own.k = kept.k, own.local = kept.local;
    UNROLL for (int i = 0; i < 15; ++i) own.lower[i] = widening * kept.lower[i];
    return own;
  }

  // Turns the direction by the angle whose half has this tangent.
  DEVICE void turn(Floats half_tangent) {
    const Floats norm = 1.f / (1.f + square(half_tangent)), c = (1.f - square(half_tangent)) * norm,
                 s = 2.f * half_tangent * norm;
    const Floats turned = cosine * c - sine * s;
    sine = sine * c + cosine * s;
    cosine = turned;
  }

  // A step on a circle of curvature c is given by its "tangents" = (2 / c) tan(c path / 2), in which the transport
  // needs no trigonometry. This function turns tangents into the path.
  DEVICE static Floats path_of(Floats tangents, Floats c) {
    const Floats half = 0.5f * c * tangents, quarter = 1.f / (1.f + sqrt(1.f + half * half));
    return 2.f * tangents * quarter * atan_ratio(square(half * quarter));
  }
  // Returns the tangents of a path, by the Pade approximant  tan(x) / x = (15 - x^2) / (15 - 6 x^2),  x = c path / 2.
  DEVICE static Floats tangents_of(Floats path, Floats c) {
    constexpr float largest_x = 1.5f;  // The approximant has its pole at 1.58.
    const Floats h = min(square(0.5f * c * path), square(largest_x));
    return path * (15.f - h) / (15.f - 6.f * h);
  }
  // Returns the tangents to the closest transverse approach to a point.
  DEVICE Floats tangents_to(Floats to_x, Floats to_y, Floats c) const {
    const Floats dx = to_x - x, dy = to_y - y, a = dx * cosine + dy * sine, b = dy * cosine - dx * sine;
    const Floats inward = 1.f - c * b;
    return 2.f * a / max(sqrt(square(c * a) + square(inward)) + inward, 1e-6f);
  }

  // Returns the tangents to where the track meets a hit: in its plane if it `is_flat_strip`, and else beside it.
  DEVICE Floats tangents_to_hit(Floats to_x, Floats to_y, Floats to_z, Mask is_flat_strip, Floats c) const {
    const Floats beside = tangents_to(to_x, to_y, c);
    if (!lanes_set(is_flat_strip)) return beside;
    return is_flat_strip ? tangents_of(path_to_plane(to_z - z, t), c) : beside;
  }

  // Transforms the covariance for the change  parameter[to] += share parameter[from].
  DEVICE void shear(int to, int from, Floats share) {
    const Floats own = cov(to, to) + share * (2.f * cov(to, from) + share * cov(from, from));
    UNROLL for (int i = 0; i < SIZE; ++i) cov(to, i) += share * cov(from, i);
    cov(to, to) = own;
  }

  // Takes the step whose tangents aim(curvature) gives, and returns its signed path.
  template <class Aim>
  DEVICE Floats move(const FieldMap& field, Aim aim) {
    if (field.is_uniform()) return glide(aim(k), splat(0.f));
    // The state moves on a helix of the mean curvature, and then gets what the rest of the equations of field.h add.
    // The field at Gauss's two points gives both, exactly so if it is cubic along the step.
    constexpr float first = 0.21132487f, second = 1.f - first, root3_over_12 = 0.14433757f;
    const Floats guess = path_of(aim(k * local), k * local), sec2 = 1.f + t * t;
    const auto bending_at = [&](Floats s, const Bending& so_far) LAMBDA {
      Kalman there = {};
      there.cosine = cosine, there.sine = sine;
      const Floats angle = k * so_far.turn * s, quarter = 0.25f * angle * (1.f + square(angle) * (1 / 48.f));
      const Floats chord = s * (1.f - square(angle) * (1 / 24.f));
      there.turn(quarter);
      const Floats at_x = x + chord * there.cosine, at_y = y + chord * there.sine;
      there.turn(quarter);
      const Floats rise = k * so_far.lift * sec2 * s;
      return field.bending(at_x, at_y, z + (t + 0.5f * rise) * s, there.cosine, there.sine, t + rise);
    };
    const Bending a = bending_at(first * guess, {local, splat(0.f), splat(0.f)}), b = bending_at(second * guess, a);
    const Floats lift = 0.5f * k * (a.lift + b.lift), growth = clamp(t * lift * guess, -0.5f, 0.5f);
    const Floats early = a.turn * (1.f + first * growth), late = b.turn * (1.f + second * growth);
    local = 0.5f * (early + late);
    const Floats path = glide(aim(k * local), (early - late) * root3_over_12),
                 moment = square(path) * root3_over_12 * k;
    const Floats aside = (early - late) * moment, gained = lift * path * (1.f + growth);
    x -= aside * sine, y += aside * cosine;
    z += sec2 * (0.5f * lift * square(path) * (1.f + growth * (2 / 3.f)) + (a.lift - b.lift) * moment);
    t += sec2 * gained * (1.f + 0.5f * growth);
    const Floats softening = sqrt((1.f + t * t) / sec2);
    // The errors of k reach t through the lift, and those of t reach phi through b_along.
    const Floats t_per_k = 0.5f * (a.lift + b.lift) * sec2 * path, phi_per_t = -0.5f * (a.along + b.along) * k * path;
    shear(T, K, t_per_k), shear(Z, K, 0.5f * path * t_per_k);
    shear(PHI, T, phi_per_t), shear(U, T, 0.5f * path * phi_per_t);
    shear(K, K, 2.f * (softening - 1.f));
    k *= softening;
    return path;
  }
  DEVICE Floats move_to(Floats to_x, Floats to_y, const FieldMap& field) {
    return move(field, [&](Floats c) LAMBDA { return tangents_to(to_x, to_y, c); });
  }

  // Moves the state along the helix of the local curvature, and returns the path. A field that changes on the way adds
  // skew k path^2 to u.
  DEVICE Floats glide(Floats tangents, Floats skew) {
    const Floats c = k * local, half = 0.5f * c * tangents, path = path_of(tangents, c);
    const Floats ahead = tangents / (1.f + half * half), aside = ahead * half;
    const Floats turn_sine = c * ahead, turn_cosine = 1.f - c * aside, per_k = ahead * local;
    const Floats drift = 0.5f * tangents * per_k + skew * square(path);
    const Floats lag = local * c * path * path * path * (1 / 6.f) * (1.f - 0.05f * square(c * path));

    // The errors follow u'' = -c^2 u + dc. They reach z because a track on the inside of the turn has the shorter path.
    const auto transport = [&](Floats& du, Floats& dz, Floats& dphi, Floats dt, Floats dk) LAMBDA {
      const Floats u = du;
      dz += path * dt - t * (turn_sine * u + aside * dphi + lag * dk);
      du = turn_cosine * u + ahead * dphi + drift * dk;
      dphi = turn_cosine * dphi - c * turn_sine * u + per_k * dk;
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
    const Floats turned = cosine * turn_cosine - sine * turn_sine;
    sine = sine * turn_cosine + cosine * turn_sine;
    cosine = turned;
    return path;
  }

  // The covariance of a hit in cm^2, projected along the track into the plane of the state.
  struct Errors {
    Floats uu, uz, zz;

    // The correlation is shrunk by this factor, since a long strip that lies askew would leave a determinant which
    // float32 cannot tell from zero.
    static constexpr float SHRINK = 0.99999f;

    DEVICE static Errors positive(Floats uu, Floats uz, Floats zz) { return {uu, SHRINK * uz, zz}; }
    DEVICE Floats determinant() const { return uu * zz - uz * uz; }
  };

  // Returns a state at (x, y, z), on the helix of curvature k through a second point. That point lies further out if
  // `side` is 1, and further in if it is -1. The covariance is zero.
  DEVICE static Kalman along_chord(Floats x, Floats y, Floats z, Floats to_x, Floats to_y, Floats to_z, float side,
                                   Floats k, const FieldMap& field) {
    const Floats dx = to_x - x, dy = to_y - y, dz = to_z - z, chord = side * sqrt(dx * dx + dy * dy),
                 over_chord = 1.f / chord;
    Kalman state = {};
    state.x = x, state.y = y, state.z = z, state.k = k, state.local = splat(1.f);
    state.cosine = dx * over_chord, state.sine = dy * over_chord, state.t = dz * over_chord;
    if (!field.is_uniform())
      state.local =
          field.bending(x + dx * (1 / 3.f), y + dy * (1 / 3.f), z + dz * (1 / 3.f), state.cosine, state.sine, state.t)
              .turn;
    const Floats c = k * state.local, half_sine = clamp(-0.5f * c * chord, -0.98f, 0.98f);
    state.t = dz / arc(chord, c);
    state.turn(half_sine / (1.f + sqrt(1.f - square(half_sine))));
    return state;
  }
  // Sets the covariance of a state of which only the position is known. The other errors are so wide that they do not
  // count, and so narrow that float32 can bear their shrinking. In direction they are 10 mrad, 30 mrad GeV / pT and 20
  // hit errors over the chord. In q / pT they are 0.2 / GeV and 100 %. Without a field, k and its errors become 0 here,
  // and no step changes that, so the filter has four parameters.
  DEVICE void know_only_position(const Errors& errors, Floats chord2, const Conditions& conditions) {
    const Floats wide = 1e-4f + square(0.03f * k / conditions.k_per_gev), over_chord2 = 400.f / chord2;
    cov(U, U) = errors.uu, cov(U, Z) = errors.uz, cov(Z, Z) = errors.zz;
    cov(PHI, PHI) = wide + errors.uu * over_chord2;
    cov(T, T) = wide * (1.f + t * t) + errors.zz * over_chord2;
    cov(K, K) = square(0.2f * conditions.k_per_gev) + k * k;
    if (conditions.is_straight()) k = cov(K, K) = splat(0.f);
  }
  // Does the same for a state that points along the chord to a far hit, which has `far_errors`. Long strips would swing
  // a direction that is left so open, and the helix would then miss the next ones. So the direction gets only three
  // times the errors of the chord, and k a third of its own.
  DEVICE void know_roughly(const Errors& errors, const Errors& far_errors, Floats chord2,
                           const Conditions& conditions) {
    constexpr float widening = 9.f;
    know_only_position(errors, splat(FAR), conditions);
    cov(PHI, PHI) += widening * (errors.uu + far_errors.uu) / chord2;
    cov(T, T) += widening * (errors.zz + far_errors.zz) / chord2;
    cov(K, K) /= widening;
  }
  // Returns the variance of u (with the slope PHI) or of z (with the slope T), a short way ahead of the state.
  DEVICE Floats variance_at(int offset, int slope, Floats ahead) const {
    return cov(offset, offset) + ahead * (2.f * cov(offset, slope) + ahead * cov(slope, slope));
  }

  // Updates the state with a hit that lies du to the left of the track and dz above it. Returns the determinant of that
  // residual's covariance, in cm^4.
  DEVICE Floats measure(Floats du, Floats dz, const Errors& errors) {
    const Floats suu = cov(U, U) + errors.uu, suz = cov(U, Z) + errors.uz, szz = cov(Z, Z) + errors.zz;
    const Floats determinant = suu * szz - suz * suz, inverse = 1.f / determinant, wuu = szz * inverse,
                 wuz = -suz * inverse, wzz = suu * inverse;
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
    return determinant;
  }

  // Updates the state with one measured number, which exceeds the state's prediction by `residual`. The prediction has
  // these derivatives by u, phi and k.
  DEVICE void constrain(Floats residual, Floats by_u, Floats by_phi, Floats by_k, Floats variance) {
    Floats with[SIZE];
    UNROLL for (int i = 0; i < SIZE; ++i) with[i] = by_u * cov(i, U) + by_phi * cov(i, PHI) + by_k * cov(i, K);
    const Floats weight = 1.f / (variance + by_u * with[U] + by_phi * with[PHI] + by_k * with[K]),
                 pull = weight * residual;
    UNROLL for (int i = 0; i < SIZE; ++i) UNROLL for (int j = 0; j <= i; ++j) cov(i, j) -= weight * with[i] * with[j];
    chi2 += pull * residual;
    x -= pull * with[U] * sine, y += pull * with[U] * cosine, z += pull * with[Z];
    t += pull * with[T], k += pull * with[K];
    turn(0.5f * pull * with[PHI]);
  }

  // Adds the scattering and the energy loss of a particle of curvature `typical` in the matter. The state has moved
  // outwards if `side` is 1, and inwards if it is -1. Returns the factor by which k has changed.
  DEVICE Floats cross(const Matter& matter, float side, Floats typical, Floats mass2, const Conditions& conditions) {
    const Floats sec2 = 1.f + t * t, in_phi = conditions.scattering_in_fit(typical, sec2, mass2), in_t = in_phi * sec2;
    const Floats lever = side * matter.first_moment;
    cov(U, U) += in_phi * matter.second_moment;
    cov(U, PHI) += in_phi * lever;
    cov(PHI, PHI) += in_phi * matter.effective;
    cov(Z, Z) += in_t * matter.second_moment;
    cov(Z, T) += in_t * lever;
    cov(T, T) += in_t * matter.effective;
    if (conditions.is_straight()) return splat(1.f);
    // A kink in t keeps the momentum, and so changes k.
    cov(T, K) += in_phi * matter.effective * t * typical;
    cov(Z, K) += in_phi * lever * t * typical;

    constexpr float straggling = 0.2f;  // This is the rms of the loss, as a share of its mean.
    const Floats loss = conditions.momentum_loss(typical, sec2, matter.thickness, mass2, side);
    const Floats factor = 1.f / (1.f - side * loss);
    k *= factor;
    cov(K, K) += square(typical) * (in_phi * matter.effective * t * t / sec2 + square(straggling * loss));
    return factor;
  }

  // Rounding can leave a covariance whose errors differ by 10^4 without a positive pivot. This raises the diagonal
  // until each pivot of L D L^T has a share of it that float32 can show. A fit that has failed gets variances of FAR.
  DEVICE void make_positive() {
    constexpr float least_share = 2e-5f, least = 1e-20f;
    constexpr float rounding = 8e-6f;  // This bounds the relative rounding error of the factors themselves.
    Floats factor[15], scaled[15], sum = splat(0.f);
    UNROLL for (int i = 0; i < 15; ++i) sum += abs(lower[i]);
    UNROLL for (int i = 0; i < SIZE; ++i) {
      const int row = i * (i + 1) / 2;
      Floats explained = splat(0.f);
      UNROLL for (int j = 0; j < i; ++j) {
        const int other = j * (j + 1) / 2;
        scaled[row + j] = cov(i, j);
        UNROLL for (int m = 0; m < j; ++m) scaled[row + j] -= scaled[row + m] * factor[other + m];
        factor[row + j] = scaled[row + j] * factor[other + j];
        explained += scaled[row + j] * factor[row + j];
      }
      cov(i, i) = max(cov(i, i), explained * (1.f + least_share) + least);
      factor[row + i] = 1.f / (cov(i, i) - explained);
      sum += cov(i, i) *= 1.f + rounding;
    }
    UNROLL for (int i = 0; i < SIZE; ++i) UNROLL for (int j = 0; j <= i; ++j) cov(i, j) = sum < square(FAR)
                                                                                              ? cov(i, j) + 0.f
                                                                                          : i == j ? FAR
                                                                                                   : 0.f;
  }
};
KEEP_ORDER(Kalman::Errors, MEMBER(uu), MEMBER(uz), MEMBER(zz));

}  // namespace tracker
