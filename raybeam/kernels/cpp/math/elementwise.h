// Activations and reductions. All of them pass a NaN on, so that a run that diverges is noticed.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "simd.h"

namespace raybeam {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// exp(x) = power * (1 + rest). Keeping the 1 apart makes tanh accurate near zero too.
struct Exponential {
  Vector power, rest;
};

INLINE Exponential split_exp(Vector x) {
  x = x < -88.0f ? broadcast(-88.0f) : x;  // where the power becomes zero
  x = x > 87.0f ? broadcast(87.0f) : x;
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to the whole number n, and leaves it in the low bits.
  const Vector shifted = x * 1.44269504f + 12582912.0f, n = shifted - 12582912.0f;
  const Vector r = (x - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2, in two parts
  Vector taylor = r * (1.0f / 720) + 1.0f / 120;
  UNROLLED for (float coefficient : {1.0f / 24, 1.0f / 6, 0.5f, 1.0f}) {
    taylor = taylor * r + coefficient;
  }
  return {bit_cast<Vector>((bit_cast<Bits>(shifted) + 127) << 23), taylor * r};
}

INLINE Vector exp(Vector x) {
  const auto [power, rest] = split_exp(x);
  return power * rest + power;
}

INLINE Vector sigmoid(Vector x) { return 1.0f / (1.0f + exp(-x)); }

INLINE Vector tanh(Vector x) {
  const auto [power, rest] = split_exp(x + x);
  const Vector expm1 = power * rest + (power - 1.0f);
  return expm1 / (expm1 + 2.0f);
}

template <class Number>
INLINE Number relu(Number x) {
  return x <= 0.0f ? Number{} : x;
}

// to += scale * from
inline void add(float* to, const float* from, Int n, float scale = 1) {
  for (Int i = 0; i < n; i += kLanes) {
    store(to + i, n - i, load(to + i, n - i) + scale * load(from + i, n - i));
  }
}

inline float dot(const float* a, const float* b, Int n) {
  Vector total{};
  for (Int i = 0; i < n; i += kLanes) total += load(a + i, n - i) * load(b + i, n - i);
  return sum(total);
}

// The number that beats all others. A NaN is passed over here, and shows in `sum_exp`.
template <class Beats>
float best_of(const float* x, Int n, float worst, Beats beats) {
  Vector lanes = broadcast(worst);
  for (Int i = 0; i < n; i += kLanes) {
    const Vector v = load(x + i, n - i, worst);
    lanes = beats(v, lanes) ? v : lanes;
  }
  float best = worst;
  UNROLLED for (Int i = 0; i < kLanes; ++i) best = beats(float{lanes[i]}, best) ? lanes[i] : best;
  return best;
}

inline float largest(const float* x, Int n) { return best_of(x, n, -kInfinity, std::greater()); }
inline float smallest(const float* x, Int n) { return best_of(x, n, kInfinity, std::less()); }

// The sum of exp(x + before - after). Its terms go to `terms`, unless that is null.
inline float sum_exp(const float* x, Int n, float before, float after, float* terms = nullptr) {
  Vector total{};
  for (Int i = 0; i < n; i += kLanes) {
    const Vector term = exp(load(x + i, n - i, -kInfinity) + before - after);
    if (terms) store(terms + i, n - i, term);
    total += term;
  }
  return sum(total);
}

inline void log_softmax(float* x, Int n) {
  const float top = largest(x, n), log_sum = std::log(sum_exp(x, n, 0, top));
  for (Int i = 0; i < n; ++i) x[i] = x[i] - top - log_sum;
}

}  // namespace raybeam
