// Fit: a Kalman filter runs over each track from the outside in, and gives its parameters at the closest approach to
// the z axis. Lengths are in cm, k is in 1/cm and momenta are in GeV.
#pragma once
#include "model/measurement.h"

namespace tracker {

// The records of the output have the fields of the tables in tracker/data/_results.py.
struct Track {
  int frame;
  float pt;
  float eta;
  float phi;
  int charge;
  float dca_xy;
  float z0;
  float chi2;
  int ndf;
  int nhit_index;
  int vertex;
  float cov[15];
  float first_state[6];
};

// The vertex fit sees a track as a straight line, which starts at its closest approach to the beam.
template <class T>
struct QUADS TrackAtBeam {
  T cosine;
  T sine;
  T t;
  T offset;  // The track passes so far to the left of the beam.
  T z;
  T offset_variance;
  T z_variance;
  T padding;
};

// What a user says about the particle that made a track.
struct GivenParticle {
  float mass;
  float charge;
  int has_birth;  // If it is set, the particle starts where it passes (x, y).
  float x;
  float y;
};

struct FitTracks {
  Items items;
  const int* first_hit;
  const int* track_hits;
  const float* curvatures;
  const SortedHit* sorted;
  OptionalColumns optional;
  const Layer* layers;  // The pipes follow the layers in this table, and then the structures.
  const int* given_numbers;
  const GivenParticle* given_particles;  // It is null if every track has `mass` and `charge`.
  Track* tracks;
  TrackAtBeam<float>* lines;
  int* hit_rows;  // It gets the hits of `track_hits`, as rows of the input.
  FieldMap field;
  Conditions conditions;
  float mass;
  float charge;
  float assumed_pt;  // Straight tracks are written with this pT.
  Range structures;
  static constexpr int grain = 256;

  // Returns the hit at this position of `track_hits`.
  DEVICE Measurement measurement(Ints position) const {
    const SortedHit* hit[WIDTH];
    for (int e = 0; e < WIDTH; ++e) hit[e] = sorted + track_hits[lane(position, e)];
    return measurement_of(hit, layers, optional);
  }

  // Returns the gas, the pipes and the layers without a hit that lie between the last point and the state. It
  // multiplies `unseen` by the chance that none of those layers shows the track.
  DEVICE Matter passive(const Kalman& state, Floats path, const Measurement& last, Ints own_layer,
                        Floats& unseen) const {
    const Floats length = abs(path);
    Matter matter = Matter::of_gas(length, conditions);
    const Floats r = sqrt(square(state.x) + square(state.y)), dr = sqrt(square(last.x) + square(last.y)) - r,
                 dz = last.z - state.z;
    const Floats over_dr = 1.f / dr, over_dz = 1.f / dz;
    for (int l = 0; l < structures.begin; ++l) {
      const Layer& surface = layers[l];
      const Floats fraction = (surface.position - surface.depth_of(r, state.z)) * surface.depth_of(over_dr, over_dz);
      const Mask is_between = (fraction > 0.f) & (fraction < 1.f) & (last.layer != l) & (own_layer != l);
      if (!lanes_set(is_between)) continue;
      const Floats span = surface.span_of(r, state.z) + fraction * surface.span_of(dr, dz);
      const Mask crossed = is_between & (span > surface.span_low) & (span < surface.span_high);
      if (!lanes_set(crossed)) continue;
      const Floats share = crossed ? 1.f / surface.facing(state.t) : 0.f;
      matter.add(share * surface.thickness, share * surface.effective_thickness, crossed ? fraction * length : 0.f);
      unseen *= crossed ? splat(surface.inefficiency) : 1.f;
    }
    return matter;
  }

  // Scatters and slows the state in the structures and in the `matter` of its last step. Returns the factor by which k
  // has changed.
  template <class From, class To>
  DEVICE Floats cross(Kalman& state, const Matter& matter, From from, To to, Floats typical, Species species) const {
    const Structures all = {layers, structures};
    const Floats factor = all.exist() ? all.cross(state, from(), to(), -1.f, typical, species, conditions) : splat(1.f);
    return factor * state.cross(species.felt(matter), -1.f, typical * factor, species.mass2, conditions);
  }

  // Returns a state at the outermost hit, whose direction comes from the chord to a hit further in.
  DEVICE Kalman start(const Measurement& m, Ints inner_position, Floats k) const {
    const auto inner = GATHER(RawStart, words_in<RawStart>(sorted[track_hits[lane(inner_position, e)]].raw));
    Kalman state = Kalman::along_chord(m.x, m.y, m.z, inner.x, inner.y, inner.z, -1.f, k, field);
    state.know_only_position(errors_of(m, state, optional), square(m.x - inner.x) + square(m.y - inner.y), conditions);
    return state;
  }

  // Two hits with larger errors than this, in cm, give no direction from one layer to the next.
  static constexpr float ROUGH_STRIP = 2 * LONG_STRIP;
  DEVICE bool is_rough_strip(int position) const {
    const SortedHit& hit = sorted[track_hits[position]];
    return optional.v_variance_of(hit.raw.row, layers[hit.layer]) > square(ROUGH_STRIP);
  }

  // Returns a state at the outermost hit of a track whose outer hits are long strips. Their centres give no direction,
  // and do not tell where the track has crossed them. So a rough filter runs outwards first. Its variances are then
  // widened so far that counting the hits twice changes the errors by half a per cent. A soft track gets less, since
  // its direction would otherwise swing by more than the filter can follow.
  PHASE Kalman start_on_strip(const Measurement& outer, const Ints& innermost, const Ints& outermost,
                              const Floats& k) const {
    constexpr float least_widening = 8.f, most_widening = 100.f, widest_angle = 0.03f;
    Measurement m = measurement(innermost);
    // The chord to the outermost hit may span half a turn, and then gives no direction either.
    const Measurement far = measurement(each_int([&](int e) LAMBDA {
      int place = (lane(innermost, e) + lane(outermost, e) + 1) / 2;
      while (place < lane(outermost, e) && sorted[track_hits[place]].layer == lane(m.layer, e)) ++place;
      return place;
    }));
    Kalman state = Kalman::along_chord(m.x, m.y, m.z, far.x, far.y, far.z, 1.f, k, field);
    state.know_roughly(errors_of(m, state, optional), errors_of(far, state, optional),
                       square(far.x - m.x) + square(far.y - m.y), conditions);
    Mask done;
    for (Ints position = innermost; lanes_set(done = position == outermost) != first_lanes(WIDTH);) {
      const Kalman before = state;
      m = measurement(position = done ? position : position + 1);
      Matter matter = Matter::of_gas(abs(move_to_hit(state, m, field)), conditions);
      const Floats slant = m.is_disc ? 1.f / max(abs(state.t), MIN_FACING) : 1.f;
      matter.thickness += m.thickness * slant, matter.effective += m.effective_thickness * slant;
      state.cross(matter, 1.f, k, splat(conditions.pion_mass2), conditions);
      measure(state, m, optional);
      if (HAS_QUEUES && lanes_set(done)) state.keep_where(done, before);
    }
    state = Kalman::resumed(
        state.kept(), clamp(square(widest_angle) / state.cov(Kalman::PHI, Kalman::PHI), least_widening, most_widening));
    measure(state, outer, optional);
    return state;
  }

  // Filters from the outermost hit to the innermost, whose measurement it leaves in `last`. Scattering and energy loss
  // are computed for the curvature `typical`, which follows that loss if `slows` is set. Returns the factor by which
  // the loss has changed k. `log_spread` gets what -2 ln(likelihood) has besides the chi2, for any direction at the
  // start.
  DEVICE Floats filter(Kalman& state, Measurement& last, Ints innermost, Ints position, Floats& typical, bool slows,
                       Species species, Floats* log_spread = nullptr) const {
    last = measurement(position);
    const auto on_another_layer = [&](int e) LAMBDA {
      int place = lane(position, e) - 2;
      while (place > lane(innermost, e) && sorted[track_hits[place]].layer == lane(last.layer, e)) --place;
      return place;
    };
    const Ints second = each_int(on_another_layer);
    state = start(last, second, typical);
    const Mask is_rough = (last.v_variance > square(ROUGH_STRIP)) | (EACH_INT(is_rough_strip(lane(second, e))) != 0);
    if (lanes_set(is_rough)) state.keep_where(is_rough, start_on_strip(last, innermost, position, typical));
    last.place_at(state);
    if (log_spread) *log_spread = -log(state.cov(Kalman::PHI, Kalman::PHI) * state.cov(Kalman::T, Kalman::T));
    Floats regained = splat(1.f), unseen = regained;
    for (Mask done; lanes_set(done = position == innermost) != first_lanes(WIDTH);) {
      const Kalman before = state;
      position = done ? position : position - 1;
      const Measurement m = measurement(position);
      const Floats path = move_to_hit(state, m, field);
      Matter matter = passive(state, path, last, m.layer, unseen);
      // The sensor's own material bends the track at the hit, so it does not matter that it comes first.
      const Floats incidence = abs(m.is_disc ? state.t : m.normal_x * state.cosine + m.normal_y * state.sine);
      const Floats slant = 1.f / max(incidence, MIN_INCIDENCE);
      matter.thickness += m.thickness * slant;
      matter.effective += m.effective_thickness * slant;
      const auto from = [&]() LAMBDA { return last.step_end(before); };
      const Floats crossed = cross(state, matter, from, [&]() LAMBDA { return m.step_end(state); }, typical, species);
      const Floats factor = done ? 1.f : crossed;
      regained *= factor, typical *= slows ? factor : splat(1.f);
      const Floats spread = measure(state, m, optional);
      if (log_spread) *log_spread += done ? 0.f : log(spread);
      if (HAS_QUEUES && lanes_set(done)) state.keep_where(done, before);
      last = m;
      last.place_at(state);
    }
    return regained;
  }

  // Moves the state from the first hit to its closest approach to (x, y), through all that lies between. `bare` gets
  // the state without that material. Returns the chance that no layer there shows the track.
  DEVICE Floats move_inside(Kalman& state, Kalman& bare, const Measurement& first, Floats x, Floats y, Floats typical,
                            Species species) const {
    const Kalman before = state;
    const Floats path = state.move_to(x, y, field);
    bare = state;
    Floats unseen = splat(1.f);
    const auto from = [&]() LAMBDA { return first.step_end(before); };
    const auto to = [&]() LAMBDA { return StepEnd::of(state); };
    cross(state, passive(state, path, first, first.layer, unseen), from, to, typical, species);
    return unseen;
  }

  // Moves the state to its closest approach to the z axis, if the particle was born at (x, y). A birth beyond the first
  // hit counts as one at that hit.
  PHASE void move_to_axis_from(Kalman& state, const Measurement& first, const Floats& x, const Floats& y,
                               const Floats& typical, const Species& species) const {
    const Mask is_beyond = !(state.tangents_to(x, y, state.k * state.local) < 0.f);
    Kalman born = state, bare;
    move_inside(born, bare, first, x, y, typical, species);
    state.keep_where(!is_beyond, born);
    state.move_to(splat(0.f), splat(0.f), field);
  }

  // Moves the state to its closest approach to the z axis. A track is taken as born beyond the layers on which it has
  // no hit if it misses the beam too, by four sigma, or if so many holes are less likely than a decay that points back
  // by chance. It has then crossed no material before its first hit.
  DEVICE void move_to_axis(Kalman& state, const Measurement& first, Floats typical, Species species) const {
    constexpr float max_chi2 = 16.f, chance_of_decay = 1e-3f;
    Kalman bare;
    const Floats unseen = move_inside(state, bare, first, splat(0.f), splat(0.f), typical, species);
    const AtBeam at = at_beam(state);
    const Mask misses = square(at.offset) > max_chi2 * (at.offset_variance + conditions.beam.xy_variance);
    state.keep_where(unseen < (misses ? splat(1.f) : chance_of_decay), bare);
  }

  struct AtBeam {
    Floats offset, z, offset_variance, z_variance;
  };
  // Extends the state to its closest approach to the beam line, which is a short way from the z axis.
  DEVICE AtBeam at_beam(const Kalman& state) const {
    const Floats dx = conditions.beam.x_at(state.z) - state.x, dy = conditions.beam.y_at(state.z) - state.y;
    const Floats slope = conditions.beam.dx_dz * state.cosine + conditions.beam.dy_dz * state.sine;
    const Floats along = (dx * state.cosine + dy * state.sine) / max(1.f - slope * state.t, 0.1f),
                 z = state.z + state.t * along;
    const Floats offset =
        (state.y - conditions.beam.y_at(z)) * state.cosine - (state.x - conditions.beam.x_at(z)) * state.sine;
    AtBeam at;
    at.offset = offset + 0.5f * state.k * square(along), at.z = z;
    at.offset_variance = state.variance_at(Kalman::U, Kalman::PHI, along);
    at.z_variance = state.variance_at(Kalman::Z, Kalman::T, along);
    return at;
  }

  DEVICE Floats pt_of(Floats k, Floats size_of_charge) const {
    constexpr float least_inverse_pt = 1e-5f;
    if (conditions.is_straight()) return splat(assumed_pt);
    return size_of_charge * conditions.k_per_gev / max(abs(k), least_inverse_pt * conditions.k_per_gev);
  }

  DEVICE void write_first_state(const int* listed, int count, const Kalman& state, Floats size_of_charge) const {
    const Floats pt = pt_of(state.k, size_of_charge);
    const Floats values[6] = {storable(state.x),           storable(state.y),         storable(state.z),
                              storable(pt * state.cosine), storable(pt * state.sine), storable(pt * state.t)};
    for (int e = 0; e < count; ++e)
      UNROLL for (int i = 0; i < 6; ++i) tracks[listed[e]].first_state[i] = lane(values[i], e);
  }

  DEVICE void write(const int* listed, int count, Kalman& state, Floats size_of_charge) const {
    const Floats eta = log(abs(state.t) + sqrt(1.f + square(state.t)));
    const Floats pt = pt_of(state.k, size_of_charge), signed_eta = storable(state.t < 0.f ? -eta : eta),
                 phi = storable(atan2(state.sine, state.cosine));
    const Floats dca = storable(state.y * state.cosine - state.x * state.sine), z0 = storable(state.z),
                 chi2 = storable(state.chi2 < 0.f ? FAR : state.chi2, FAR);
    const float per_k = conditions.charge / conditions.k_per_gev;
    UNROLL for (int j = 0; j < Kalman::SIZE; ++j) state.cov(Kalman::K, j) *= j == Kalman::K ? per_k * per_k : per_k;
    // A straight track may have either charge, so its q / pT is 0 with an error as large as the assumed value.
    if (conditions.is_straight()) state.cov(Kalman::K, Kalman::K) = 1.f / square(pt);
    state.make_positive();
    const AtBeam at = at_beam(state);
    TrackAtBeam<Floats> line = {};
    line.cosine = state.cosine, line.sine = state.sine, line.t = state.t, line.offset = at.offset, line.z = at.z;
    line.offset_variance = at.offset_variance, line.z_variance = at.z_variance;
    scatter(line, [&](int e) LAMBDA { return lines + listed[e]; });
    for (int e = 0; e < count; ++e) {
      const int begin = first_hit[listed[e]], end = first_hit[listed[e] + 1];
      Track& track = tracks[listed[e]];
      track.frame = sorted[track_hits[begin]].raw.frame;
      track.pt = lane(pt, e), track.eta = lane(signed_eta, e), track.phi = lane(phi, e);
      track.charge = conditions.is_straight() ? 0 : (lane(state.k, e) > 0.f) == (conditions.charge > 0.f) ? 1 : -1;
      track.charge *= (int)lane(size_of_charge, e);
      track.dca_xy = lane(dca, e), track.z0 = lane(z0, e), track.chi2 = lane(chi2, e);
      track.ndf = 2 * (end - begin) - conditions.parameters(), track.nhit_index = end - begin, track.vertex = -1;
      UNROLL for (int i = 0; i < 15; ++i) track.cov[i] = lane(state.lower[i], e);
      for (int i = begin; i < end; ++i) hit_rows[i] = sorted[track_hits[i]].raw.row;
    }
  }

  // Tells whether the finder's curvature was too far off to compute the material with. That is so if the track has lost
  // over 8 % of its momentum, or if the fit has moved q / pT by 30 % plus 0.1 / GeV. A field map is read along the path
  // that k gives, so there 3 % count.
  DEVICE Mask needs_second_look(Floats found, Floats fitted, Floats regained) const {
    const float share = field.is_uniform() ? 0.3f : 0.03f;
    return (regained < 0.92f) | (abs(fitted - found) > share * abs(found) + 0.1f * conditions.k_per_gev);
  }

  // Fits WIDTH listed tracks, and writes the first `count`. Returns the lanes that need a second look, and leaves the
  // curvature for it in `curvature`. That look overwrites what this one has written for them.
  DEVICE u32 fit(const int* track, int count, float* curvature, bool is_second_look) const {
    const Ints innermost = EACH_INT(first_hit[track[e]]), outermost = EACH_INT(first_hit[track[e] + 1]) - 1;
    const auto given = IN_LANE(given_particles[given_numbers[track[e]]]);
    Species species(splat(0.f));
    if (!conditions.is_straight()) {
      species.charge = given_particles ? EACH(given(e).charge) : splat(charge);
      const Floats own_mass = given_particles ? EACH(given(e).mass) : splat(mass);
      species.mass2 = square(own_mass / (species.charge * conditions.k_per_gev));
    }
    const Floats found = load(curvature);
    Floats typical = found;
    Kalman state;
    Measurement last;
    const Floats regained = filter(state, last, innermost, outermost, typical, is_second_look, species);
    const u32 again = is_second_look || conditions.is_straight()
                          ? 0
                          : first_lanes(count) & lanes_set(needs_second_look(found, state.k, regained));
    store(curvature, state.k / regained);
    if (!HAS_QUEUES && again) return again;
    write_first_state(track, count, state, species.charge);
    // Either all given particles have a birth, or none has.
    if (given_particles && given(0).has_birth) {
      Kalman own = state;
      move_to_axis_from(own, Measurement(last), EACH(given(e).x), EACH(given(e).y), Floats(typical), Species(species));
      state = own;
    } else {
      move_to_axis(state, last, typical, species);
    }
    write(track, count, state, species.charge);
    return again;
  }

  // All lanes wait for the longest track among them, so a CPU takes the tracks of a block in order of length.
  DEVICE void order_by_length(int first, int count, int* order) const {
    constexpr int lengths = 32;
    if (!HAS_QUEUES) return void(order[0] = first);
    const auto length = [&](int track) LAMBDA { return min(first_hit[track + 1] - first_hit[track], lengths - 1); };
    int place[lengths + 1] = {};
    for (int track = first; track < first + count; ++track) ++place[length(track) + 1];
    for (int i = 1; i < lengths; ++i) place[i] += place[i - 1];
    for (int track = first; track < first + count; ++track) order[place[length(track)]++] = track;
    for (int i = first_hit[first]; i < first_hit[first + count]; ++i)
      prefetch(sorted + track_hits[i]), prefetch(&sorted[track_hits[i]].layer);
  }

  // The few tracks that need a second look wait in a queue until they fill the lanes.
  DEVICE void operator()(Range range) const {
    constexpr int BLOCK = QUEUE_LENGTH<256>;
    int order[BLOCK], waiting[QUEUE_LENGTH<2 * WIDTH>], queued = 0;
    float waiting_k[QUEUE_LENGTH<2 * WIDTH>];
    for (int first = range.begin; first < range.end || queued;) {
      const bool is_second_look = queued >= WIDTH || first >= range.end;
      const int count = min(is_second_look ? queued : range.end - first, WIDTH),
                in_block = (first - range.begin) % BLOCK;
      if (!is_second_look && !in_block) order_by_length(first, min(range.end - first, BLOCK), order);
      queued -= is_second_look ? count : 0;
      int track[WIDTH];
      float k[WIDTH];
      for (int e = 0; e < WIDTH; ++e) {
        const int own = min(e, count - 1), place = next_slot(queued + own);
        track[e] = is_second_look ? waiting[place] : order[next_slot(in_block + own)];
        k[e] = is_second_look ? waiting_k[place] : curvatures[track[e]];
        prefetch(tracks + track[e], 2);
      }
      first += is_second_look ? 0 : WIDTH;
      for_lanes(fit(track, count, k, is_second_look), [&](int e) LAMBDA {
        waiting[next_slot(queued)] = track[e], waiting_k[next_slot(queued)] = k[e], ++queued;
      });
    }
  }
};

}  // namespace tracker

#define FIT_KERNELS MAP(FitTracks)
