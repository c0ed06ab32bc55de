// Vectors of floats, written once for every instruction set with the vector extensions of GCC and
// Clang. build.py defines LANES and REGISTERS for the processor that will run the code.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__FMA__)
#include <immintrin.h>
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#endif

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define UNROLLED _Pragma("GCC unroll 16")
#define INLINE inline __attribute__((always_inline))

namespace raybeam {

using Int = std::int64_t;

constexpr Int kLanes = LANES, kLine = 16;  // floats in a vector, and in a cache line
using Vector = float __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Quad = float __attribute__((vector_size(16)));

template <class To, class From>
INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

INLINE Vector broadcast(float x) { return bit_cast<Vector>(Bits{} + bit_cast<std::uint32_t>(x)); }

INLINE Vector load(const float* from) {
  Vector v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

// If fewer than kLanes floats are left, the other lanes hold `padding`.
INLINE Vector load(const float* from, Int left, float padding = 0) {
  if (__builtin_expect(left >= kLanes, 1)) return load(from);
  Vector v = broadcast(padding);
  std::memcpy(&v, from, left * sizeof(float));
  return v;
}

INLINE void store(float* to, Int left, Vector v) {
  if (__builtin_expect(left >= kLanes, 1)) {
    std::memcpy(to, &v, sizeof v);
  } else {
    const Vector copy = v;  // so that only this rare case takes the vector out of its register
    std::memcpy(to, &copy, left * sizeof(float));
  }
}

// Whether a comparison of two vectors holds in every lane.
template <class Mask>
INLINE bool all(Mask mask) {
  std::uint64_t words[sizeof mask / 8], both = ~std::uint64_t{0};
  std::memcpy(words, &mask, sizeof mask);
  UNROLLED for (std::uint64_t word : words) both &= word;
  return both == ~std::uint64_t{0};
}

// Four partial sums of the lanes.
INLINE Quad fold(Vector v) {
  Quad sums = {v[0], v[1], v[2], v[3]};
  UNROLLED for (Int i = 4; i < kLanes; i += 4) sums += Quad{v[i], v[i + 1], v[i + 2], v[i + 3]};
  return sums;
}

INLINE float sum(Vector v) {
  const Quad q = fold(v);
  return (q[0] + q[1]) + (q[2] + q[3]);
}

// The sums of four vectors, which is quicker than taking each alone.
INLINE Quad sums(const Vector (&v)[4]) {
  auto pairs = [](Quad a, Quad b) {
    return Quad{a[0], a[2], b[0], b[2]} + Quad{a[1], a[3], b[1], b[3]};
  };
  return pairs(pairs(fold(v[0]), fold(v[1])), pairs(fold(v[2]), fold(v[3])));
}

// The two number formats of a product. Each stores `kDepth` factors in the 32 bits of a float,
// and adds their products to a float32 sum.

struct Float32 {
  static constexpr Int kDepth = 1;
  static INLINE float pack(float x, float) { return x; }

  // Left to itself, a compiler may fuse this in some tiles only. A row's bits would then depend on
  // how many other rows a thread has.
  static INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
#if defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, sum);
#elif defined(__FMA__)
    return _mm256_fmadd_ps(a, b, sum);
#elif defined(__ARM_NEON) && LANES == 4
    return vfmaq_f32(sum, a, b);
#else
    return sum + a * b;
#endif
  }
};

struct Bfloat16 {
  static constexpr Int kDepth = 2;

  static INLINE float pack(float first, float second) {
    auto round_to_even = [](float x) {
      const auto bits = bit_cast<std::uint32_t>(x);
      return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return bit_cast<float>(round_to_even(first) | round_to_even(second) << 16);
  }

  static INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
#if defined(__AVX512BF16__)
    return _mm512_dpbf16_ps(sum, bit_cast<__m512bh>(a), bit_cast<__m512bh>(b));
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    return vbfdotq_f32(sum, bit_cast<bfloat16x8_t>(a), bit_cast<bfloat16x8_t>(b));
#else
    auto first = [](Vector v) { return bit_cast<Vector>(bit_cast<Bits>(v) << 16); };
    auto second = [](Vector v) { return bit_cast<Vector>(bit_cast<Bits>(v) & 0xffff0000); };
    return sum + second(a) * second(b) + first(a) * first(b);
#endif
  }
};

}  // namespace raybeam
