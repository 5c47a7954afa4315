// These functions use only + - * / and sqrt, which round alike on every machine. Each works on floats and on lanes.
#pragma once
#include "core/lanes.h"

namespace tracker {

constexpr float PI = 3.14159265f;
// FAR stands for infinity, and stays finite in a product with itself.
constexpr float FAR = 1e9f;

template <class T>
DEVICE T square(T x) {
  return x * x;
}
// Both `min` and `max` give `b` if `a` is NaN.
template <class A, class B>
DEVICE auto min(A a, B b) {
  return a < b ? a : b;
}
template <class A, class B>
DEVICE auto max(A a, B b) {
  return a > b ? a : b;
}
template <class T, class Low, class High>
DEVICE T clamp(T x, Low low, High high) {
  return min(max(x, low), high);
}
template <class T>
DEVICE T abs(T x) {
  return float_of(bits_of(x) & 0x7fffffff);
}
#if TRACKER_WIDTH > 1
template <>
DEVICE float abs(float x) {
  return __builtin_fabsf(x);
}
#endif
// Returns a value that may go into an output: -0 becomes 0, and NaN and infinity become `otherwise`.
template <class T>
DEVICE T storable(T x, float otherwise = 0.f) {
  return abs(x) < 3e38f ? x + 0.f : otherwise;
}

// Returns atan(x) / x from x^2, for x^2 <= 1 (Abramowitz and Stegun 4.4.49).
template <class T>
DEVICE T atan_ratio(T x2) {
  const T tail =
      0.1065626393f + x2 * (-0.0752896400f + x2 * (0.0429096138f + x2 * (-0.0161657367f + x2 * 0.0028662257f)));
  return 1.f + x2 * (-0.3333314528f + x2 * (0.1999355085f + x2 * (-0.1420889944f + x2 * tail)));
}

// Returns the azimuth of (x, y), within 4e-7 rad.
template <class T>
DEVICE T atan2(T y, T x) {
  const T ax = abs(x), ay = abs(y), ratio = min(ax, ay) / max(max(ax, ay), 1e-30f);
  T angle = ratio * atan_ratio(ratio * ratio);
  angle = ay > ax ? PI / 2 - angle : angle;
  angle = x < 0.f ? PI - angle : angle;
  return y < 0.f ? -angle : angle;
}

// Both results are within 1e-6 for |angle| < 7 rad.
template <class T>
DEVICE void sine_cosine(T angle, T& sine, T& cosine) {
  const T turns = to_float(to_int(clamp(angle * (0.5f / PI), -1e3f, 1e3f) + 1024.5f) - 1024);
  // 2 pi is split into two parts, of which the first has so few bits that its product is exact.
  const T half = 0.5f * (angle - turns * 6.28125f - turns * 1.9353072e-3f), u = half * half;
  const T s = half * (1.f + u * (-1 / 6.f + u * (1 / 120.f + u * (-1 / 5040.f + u * (1 / 362880.f - u * 2.4664e-8f)))));
  const T c =
      1.f + u * (-0.5f + u * (1 / 24.f + u * (-1 / 720.f + u * (1 / 40320.f + u * (-1 / 3628800.f + u * 2.06e-9f)))));
  sine = 2.f * s * c;
  cosine = (c - s) * (c + s);
}

// Returns ln x for a positive normal number, within 2e-7 * max(1, |ln x|). NaN counts as the smallest such number,
// since its bits differ between machines.
template <class T>
DEVICE T log(T x) {
  const auto bits = bits_of(clamp(x, 1.17549435e-38f, 3.40282347e38f)), exponent = (bits - 0x3f3504f3) >> 23;
  const T mantissa = float_of(bits - exponent * (1 << 23)), y = (mantissa - 1.f) / (mantissa + 1.f), u = y * y;
  return to_float(exponent) * 0.69314718f + y * (2.f + u * (0.66666667f + u * (0.39989f + u * 0.29605f)));
}

// Returns ln x within 0.03, from the bits of x alone.
template <class T>
DEVICE T rough_log(T x) {
  return to_float(bits_of(clamp(x, 1.17549435e-38f, 3.40282347e38f)) - 0x3f7a7ef0) * (0.69314718f / (1 << 23));
}

// Brings an angle into the range from -pi to pi. It may lie at most one turn outside that range.
template <class T>
DEVICE T wrapped(T angle) {
  return angle > PI ? angle - 2 * PI : angle < -PI ? angle + 2 * PI : angle;
}

}  // namespace tracker
