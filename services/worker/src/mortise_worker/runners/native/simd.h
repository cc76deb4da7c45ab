// Vectors as wide as the instruction set that this build is for. No other file knows which set that is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

namespace mortise {

// A tile of sums is kTileRows by two vectors, and must stay in registers.
#if defined(__AVX512F__)
constexpr int kLanes = 16, kTileRows = 8;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kTileRows = 5;
#else
constexpr int kLanes = 4, kTileRows = 5;
#endif
constexpr int kTileColumns = 2 * kLanes;

using Bf16 = uint16_t;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = uint16_t __attribute__((vector_size(4 * kLanes)));

// What activations are rounded to before they are multiplied. Sums are always floats.
#if defined(__AVX512BF16__)
using Operand = Bf16;
#else
using Operand = float;
#endif

// How many terms of a dot product share a 32-bit lane. The right side of a product is interleaved by this many.
template <class T>
constexpr int kPerLane = 4 / sizeof(T);

template <class T>
inline T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

inline Floats splat(float value) { return value - Floats{}; }
inline float widen(Bf16 value) {
  const uint32_t bits = uint32_t{value} << 16;
  return load<float>(&bits);
}
inline float widen(float value) { return value; }

inline void store(float* to, Floats values) { std::memcpy(to, &values, sizeof values); }
#if defined(__AVX512BF16__)
inline void store(Bf16* to, Floats values) {
  const auto rounded = _mm512_cvtneps_pbh(values);
  std::memcpy(to, &rounded, sizeof rounded);
}
#endif

// IEEE's float of 16 bits. Storing a larger number gives the largest that it holds.
struct Half {
  uint16_t bits;
};

inline void store(Half* to, Floats values) {
  values = values > 65504.f ? splat(65504.f) : values < -65504.f ? splat(-65504.f) : values;
#if defined(__AVX512F__)
  const __m256i halves = _mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
  const __m128i halves = _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
#else
  // With no subnormals, nor zero or NaN, a half is widened by a shift and an addition. The least is 2^-15.
  const Ints size = Ints((Words(values) & 0x7fffffff) - (112 << 23) + 0x1000) >> 13;
  const Words words = (Words(size < 0 ? Ints{} : size) & 0x7fff) | (Words(values) >> 16 & 0x8000);
  const uint16_t halves[] = {uint16_t(words[0]), uint16_t(words[1]), uint16_t(words[2]), uint16_t(words[3])};
#endif
  std::memcpy(to, &halves, sizeof halves);
}

inline Floats load_halves(const Half* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, load<__m256i>(from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(load<__m128i>(from));
#else
  using Longs = uint64_t __attribute__((vector_size(16)));
  const Shorts h = Shorts(Longs{load<uint64_t>(from), 0});
  const Ints doubled = Ints(Shorts{h[0], h[0], h[1], h[1], h[2], h[2], h[3], h[3]});
  return Floats((Words(doubled >> 3) & 0x8fffe000) + (112 << 23));
#endif
}

// What the KV cache holds, unless it is to be exact.
#if defined(__AVX512BF16__)
using Narrow = Bf16;
#else
using Narrow = Half;
#endif

// Spelt out, because a compiler that fused some products and not others would make a row depend on its batch.
inline Floats multiply_add(Floats a, Floats b, Floats sum) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, sum);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, sum);
#else
  return a * b + sum;
#endif
}

inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }
inline Floats smaller(Floats a, Floats b) { return a < b ? a : b; }

// Adding this rounds a float to a whole number, and leaves that number in the low bits.
constexpr float kRounder = 1.5f * (1 << 23);

inline void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

// Asks for memory before it is needed. A kernel calls `step` for each two vectors that it reads.
struct Lookahead {
  static constexpr int kStepBytes = 2 * sizeof(Words);
  uintptr_t address;
  size_t advance;

  void step() {
    for (int at = 0; at < kStepBytes; at += 64) prefetch(reinterpret_cast<const void*>(address + at));
    address += advance;
  }
};

// As a float, because on AMD's processors the instruction for integers takes a port that the products need.
inline Words splat_word(const uint32_t* from) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return Words(_mm256_broadcast_ss(reinterpret_cast<const float*>(from)));
#else
  return Words{} + *from;
#endif
}

// Sign-extends kLanes bytes.
inline Words load_bytes(const int8_t* from) {
#if defined(__AVX512F__)
  return Words(_mm512_maskz_cvtepi8_epi32(0xffff, load<__m128i>(from)));
#elif defined(__AVX2__)
  return Words(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(from))));
#else
  return Words(Ints{from[0], from[1], from[2], from[3]});
#endif
}

// In each lane, a sum of products of bytes. Without VNNI it is kept as two halves of 16 bits, which may wrap on the
// way. The caller must see to it that they end within range, and that two neighbouring products fit in 16 bits.
#if defined(__AVX512VNNI__)
using ByteSums = Words;
inline uint32_t lane_of_sums(uint32_t low, uint32_t high) { return low + high; }
#else
using ByteSums = Shorts;
inline uint32_t lane_of_sums(uint32_t low, uint32_t high) { return high << 16 | (low & 0xffff); }
#endif

// Adds the four products of each lane: the first two to its low half, and the others to its high half.
inline ByteSums add_products(ByteSums sums, Words unsigned_bytes, Words signed_bytes) {
#if defined(__AVX512VNNI__)
  sums = Words(_mm512_dpbusd_epi32(__m512i(sums), __m512i(unsigned_bytes), __m512i(signed_bytes)));
#elif defined(__AVX512F__)
  sums += Shorts(_mm512_maddubs_epi16(__m512i(unsigned_bytes), __m512i(signed_bytes)));
#elif defined(__AVX2__)
  sums += Shorts(_mm256_maddubs_epi16(__m256i(unsigned_bytes), __m256i(signed_bytes)));
#else
  using Signed = int16_t __attribute__((vector_size(4 * kLanes)));
  const Shorts u = Shorts(unsigned_bytes), s = Shorts(signed_bytes);
  sums += (u & 0xff) * Shorts(Signed(s << 8) >> 8) + (u >> 8) * Shorts(Signed(s) >> 8);
#endif
#if defined(__SSE2__)
  // Or the compiler puts off the additions, and runs out of registers for the products.
  asm("" : "+v"(sums));
#endif
  return sums;
}

inline Floats to_floats(ByteSums sums) {
#if defined(__AVX512VNNI__)
  const Ints whole = Ints(sums);
#elif defined(__AVX512F__)
  const Ints whole = Ints(_mm512_madd_epi16(__m512i(sums), _mm512_set1_epi16(1)));
#elif defined(__AVX2__)
  const Ints whole = Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
#else
  const Ints whole = (Ints(Words(sums) << 16) >> 16) + (Ints(sums) >> 16);
#endif
  return __builtin_convertvector(whole, Floats);
}

// Joins the lanes in halves, which takes a few shuffles where a plain loop would take a long chain.
template <int Count = kLanes, class Join>
inline float fold(Floats values, Join join) {
  if constexpr (Count == 1) {
    return values[0];
  } else {
    Floats other;
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) other[lane] = values[lane ^ (Count / 2)];
    return fold<Count / 2>(join(values, other), join);
  }
}
inline float sum_of(Floats values) {
  return fold(values, [](Floats a, Floats b) { return a + b; });
}
inline float max_of(Floats values) {
  return fold(values, [](Floats a, Floats b) { return larger(a, b); });
}

// Within a few units in the last place. Zero below -80, so that no denormal slows what follows. NaN stays NaN.
inline Floats exponential(Floats x) {
  const Floats bounded = x > 88.f ? splat(88.f) : x;
  const Floats shifted = multiply_add(bounded, splat(1.44269504f), splat(kRounder));
  const Floats whole = shifted - kRounder;
  const Floats rest = multiply_add(whole, splat(2.12194440e-4f), multiply_add(whole, splat(-0.693359375f), bounded));
  Floats series = splat(1.f / 720);
  constexpr float kTerms[] = {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f};
#pragma GCC unroll 6
  for (float term : kTerms) series = multiply_add(series, rest, splat(term));
  const Floats power = Floats((Words(shifted) + 127) << 23);
  return x < -80.f ? Floats{} : series * power;
}

// `cap * tanh(x / cap)`, which keeps x between -cap and cap.
inline Floats capped(Floats x, float cap) { return cap - 2 * cap / (1.f + exponential(x * (2 / cap))); }

template <int Rows>
struct Tile {
  Floats left[Rows], right[Rows];

  // Adds one term to each sum: the rows of `a` start `stride` apart, and there is a vector of `b` for each half.
  void add(const float* a, size_t stride, const float* b_left, const float* b_right) {
    add(a, stride, load<Floats>(b_left), load<Floats>(b_right));
  }

  void add(const float* a, size_t stride, const Half* b_left, const Half* b_right) {
    add(a, stride, load_halves(b_left), load_halves(b_right));
  }

  // Adds two terms to each sum.
  void add(const Operand* a, size_t stride, const Bf16* b_left, const Bf16* b_right) {
    const Words l = load<Words>(b_left), r = load<Words>(b_right);
#if defined(__AVX512BF16__)
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const auto pair = __m512bh(_mm512_set1_epi32(load<int32_t>(a + row * stride)));
      left[row] = _mm512_dpbf16_ps(left[row], pair, __m512bh(l));
      right[row] = _mm512_dpbf16_ps(right[row], pair, __m512bh(r));
    }
#else
    add(a, stride, Floats(l << 16), Floats(r << 16));
    add(a + 1, stride, Floats(l & 0xffff0000), Floats(r & 0xffff0000));
#endif
  }

  template <class Visit>
  void each_row(Visit visit) {
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) visit(row, left[row], right[row]);
  }

 private:
  void add(const float* a, size_t stride, Floats l, Floats r) {
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const Floats value = splat(a[row * stride]);
      left[row] = multiply_add(value, l, left[row]);
      right[row] = multiply_add(value, r, right[row]);
    }
  }
};

constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }

template <int Rows>
struct Height {
  static constexpr int kRows = Rows;
  using Sums = Tile<Rows>;
};

// Calls work(Height), so that `rows` is a constant in it.
template <int Rows = kTileRows, class Work>
inline void with_height(int rows, Work work) {
  if constexpr (Rows > 0) rows == Rows ? work(Height<Rows>{}) : with_height<Rows - 1>(rows, work);
}

// Cuts `rows` into tiles of even height, and calls work(height, first row) for each.
template <class Work>
inline void cut_into_tiles(int rows, Work work) {
  for (int first = 0, tiles = ceil_div(rows, kTileRows); tiles > 0; --tiles) {
    const int height = ceil_div(rows - first, tiles);
    work(height, first);
    first += height;
  }
}

// The same, with a `Height`.
template <class Work>
inline void for_each_tile(int rows, Work work) {
  cut_into_tiles(rows, [&](int count, int first) { with_height(count, [&](auto height) { work(height, first); }); });
}

}  // namespace mortise
