// Included before the native runner's source, so that its AVX-512 code runs on any x86 processor, through SIMDe.
// The instructions that SIMDe 0.7 lacks are made here from narrower ones, or from their descriptions.
#include <cstdint>
#include <cstring>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#define _IMMINTRIN_H_INCLUDED
#undef __SSE2__
#define __AVX2__ 1
#define __AVX512F__ 1
#if EMULATED_LEVEL >= 1
#define __AVX512VNNI__ 1
#endif
#if EMULATED_LEVEL >= 2
#define __AVX512BF16__ 1
#endif

namespace emulated {

using Words = uint32_t __attribute__((vector_size(64)));
using Bf16s = uint16_t __attribute__((vector_size(32)));

template <class To, class Half, class From, class Convert>
To by_halves(From from, Convert convert) {
  Half halves[2];
  std::memcpy(halves, &from, sizeof from);
  const decltype(convert(halves[0])) converted[] = {convert(halves[0]), convert(halves[1])};
  To to;
  std::memcpy(&to, converted, sizeof to);
  return to;
}

inline __m512i bytes_to_words(__m128i from) {
  return by_halves<__m512i, int64_t>(from, [](int64_t half) { return _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(half)); });
}
inline __m512 halves_to_floats(__m256i from) {
  return by_halves<__m512, __m128i>(from, [](__m128i half) { return _mm256_cvtph_ps(half); });
}
inline __m256i floats_to_halves(__m512 from) {
  return by_halves<__m256i, __m256>(from, [](__m256 half) { return _mm256_cvtps_ph(half, 0); });
}
inline Bf16s floats_to_bf16(__m512 from) {
  return __builtin_convertvector((Words(from) + 0x7fff + (Words(from) >> 16 & 1)) >> 16, Bf16s);
}
inline __m512 add_bf16_pairs(__m512 sums, Words a, Words b) {
  return sums + __m512(a & 0xffff0000) * __m512(b & 0xffff0000) + __m512(a << 16) * __m512(b << 16);
}

}  // namespace emulated

#define _mm512_maskz_cvtepi8_epi32(all, from) emulated::bytes_to_words(from)
#define _mm512_maskz_cvtph_ps(all, from) emulated::halves_to_floats(from)
#define _mm512_maskz_cvtps_ph(all, from, nearest) emulated::floats_to_halves(from)
#undef _mm512_madd_epi16  // SIMDe 0.7 gives this alias the wrong arguments
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define __m512bh emulated::Words
#define _mm512_cvtneps_pbh emulated::floats_to_bf16
#define _mm512_dpbf16_ps emulated::add_bf16_pairs
