// The kernels in AVX2. Both blends pair up neighbouring taps, so that one pmaddwd does two of them.
#include "kernels.h"

#ifndef __x86_64__
const feedline::Kernels* feedline::avx2_kernels() { return nullptr; }
#else

#include <immintrin.h>

#include <algorithm>
#include <cstring>

// Per function, not per file: -mavx2 would also reach inline library code that the portable path shares.
#define AVX2 __attribute__((target("avx2,f16c")))

namespace feedline {
namespace {

AVX2 inline __m256i load(const uint8_t* at) { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at)); }

AVX2 inline __m256i load_halves(const uint8_t* low, const uint8_t* high) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high), reinterpret_cast<const __m128i*>(low));
}

AVX2 inline void store_halves(uint8_t* low, uint8_t* high, __m256i value) {
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(high), reinterpret_cast<__m128i*>(low), value);
}

AVX2 inline __m256i both_halves(__m128i value) { return _mm256_broadcastsi128_si256(value); }

AVX2 inline __m256i rounding() { return _mm256_set1_epi32(1 << (kWeightBits - 1)); }

// sum + a * weights[0] + b * weights[1], for each pair (a, b) of 16-bit values.
AVX2 inline __m256i add_pairs(__m256i sum, __m256i pairs, const int16_t* weights) {
  int32_t both;
  std::memcpy(&both, weights, sizeof both);
  return _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi32(both)));
}

AVX2 inline __m256i narrow(__m256i a, __m256i b) {
  return _mm256_packs_epi32(_mm256_srai_epi32(a, kWeightBits), _mm256_srai_epi32(b, kWeightBits));
}

AVX2 inline __m256i to_bytes(const __m256i (&sums)[4]) {
  return _mm256_packus_epi16(narrow(sums[0], sums[1]), narrow(sums[2], sums[3]));
}

// A kCount other than 0 is `count` known at compile time, which unrolls the taps.
template <size_t kCount>
AVX2 void blend_rows_of(const uint8_t* __restrict rows, size_t stride, size_t bytes, const int16_t* __restrict weights,
                        size_t count, uint8_t* __restrict out) {
  if (kCount) count = kCount;
  const __m256i zero = _mm256_setzero_si256();
  for (size_t next = 0; next < bytes; next += 32) {
    const size_t at = std::min(next, bytes - 32);  // The last vector overlaps: the rows may be the user's memory.
    __m256i sums[4] = {rounding(), rounding(), rounding(), rounding()};
    for (size_t k = 0; k < count; k += 2) {
      const __m256i a = load(rows + k * stride + at);
      const __m256i b = k + 1 < count ? load(rows + (k + 1) * stride + at) : zero;
      const __m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
      sums[0] = add_pairs(sums[0], _mm256_unpacklo_epi8(low, zero), weights + k);
      sums[1] = add_pairs(sums[1], _mm256_unpackhi_epi8(low, zero), weights + k);
      sums[2] = add_pairs(sums[2], _mm256_unpacklo_epi8(high, zero), weights + k);
      sums[3] = add_pairs(sums[3], _mm256_unpackhi_epi8(high, zero), weights + k);
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + at), to_bytes(sums));
  }
}

void blend_rows(const uint8_t* rows, size_t stride, size_t bytes, const int16_t* weights, size_t count, uint8_t* out) {
  const auto kernel = bytes < 32   ? portable_kernels().blend_rows
                      : count == 2 ? blend_rows_of<2>
                      : count == 3 ? blend_rows_of<3>
                      : count == 4 ? blend_rows_of<4>
                                   : blend_rows_of<0>;
  kernel(rows, stride, bytes, weights, count, out);
}

// Four output pixels of two rows, as RRRR GGGG BBBB 0000. One row in each half of the vector lets them share weights.
AVX2 inline __m256i blend_four(const uint8_t* rows, size_t stride, const uint32_t* first, const int16_t* weights,
                               size_t taps) {
  const __m256i taps_01 = both_halves(_mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
  const __m256i taps_23 = both_halves(_mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
  const __m256i by_channel = both_halves(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  __m256i sums[4] = {rounding(), rounding(), rounding(), rounding()};
  for (size_t k = 0; k < taps; k += kTapGroup) {
    for (size_t i = 0; i < 4; ++i) {
      const uint8_t* at = rows + 3 * (first[i] + k);
      const __m256i pixels = load_halves(at, at + stride);
      sums[i] = add_pairs(sums[i], _mm256_shuffle_epi8(pixels, taps_01), weights + i * taps + k);
      sums[i] = add_pairs(sums[i], _mm256_shuffle_epi8(pixels, taps_23), weights + i * taps + k + 2);
    }
  }
  return _mm256_shuffle_epi8(to_bytes(sums), by_channel);
}

template <size_t kTaps>
AVX2 __attribute__((flatten)) void blend_columns_of(const uint8_t* rows, size_t stride, const Filter& filter,
                                                    uint8_t* out) {
  const size_t taps = kTaps ? kTaps : filter.taps, plane = filter.first.size();
  const uint32_t* first = filter.first.data();
  const int16_t* weights = filter.weights.data();
  for (size_t i = 0; i < plane; i += kPixelGroup) {
    const __m256i a = blend_four(rows, stride, first + i, weights + i * taps, taps);
    const __m256i b = blend_four(rows, stride, first + i + 4, weights + (i + 4) * taps, taps);
    const __m256i c = blend_four(rows, stride, first + i + 8, weights + (i + 8) * taps, taps);
    const __m256i d = blend_four(rows, stride, first + i + 12, weights + (i + 12) * taps, taps);
    const __m256i red_green_ab = _mm256_unpacklo_epi32(a, b), red_green_cd = _mm256_unpacklo_epi32(c, d);
    const __m256i blue = _mm256_unpacklo_epi64(_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d));
    store_halves(out + i, out + 3 * plane + i, _mm256_unpacklo_epi64(red_green_ab, red_green_cd));
    store_halves(out + plane + i, out + 4 * plane + i, _mm256_unpackhi_epi64(red_green_ab, red_green_cd));
    store_halves(out + 2 * plane + i, out + 5 * plane + i, blue);
  }
}

void blend_columns(const uint8_t* rows, size_t stride, const Filter& filter, uint8_t* out) {
  const auto kernel = filter.taps == 4   ? blend_columns_of<4>
                      : filter.taps == 8 ? blend_columns_of<8>
                                         : blend_columns_of<0>;
  kernel(rows, stride, filter, out);
}

AVX2 inline __m128i to_bfloat16(__m256 values) {
  const __m256i bits = _mm256_castps_si256(values);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i high = _mm256_srli_epi32(_mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd), 16);
  return _mm_packus_epi32(_mm256_castsi256_si128(high), _mm256_extracti128_si256(high, 1));
}

AVX2 void store(const uint8_t* values, size_t count, float scale, float bias, Dtype dtype, uint8_t* out) {
  size_t i = 0;
  for (; dtype != Dtype::kUint8 && i + 8 <= count; i += 8) {
    const __m256i wide = _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(values + i)));
    const __m256 floats = _mm256_cvtepi32_ps(wide) * scale + bias;
    if (dtype == Dtype::kFloat32) {
      _mm256_storeu_ps(reinterpret_cast<float*>(out + 4 * i), floats);
    } else {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 2 * i),
                       dtype == Dtype::kFloat16 ? _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT)
                                                : to_bfloat16(floats));
    }
  }
  if (i < count) portable_kernels().store(values + i, count - i, scale, bias, dtype, out + i * item_size(dtype));
}

}  // namespace

const Kernels* avx2_kernels() {
  static constexpr Kernels kernels{blend_rows, blend_columns, store};
  return __builtin_cpu_supports("avx2") ? &kernels : nullptr;  // Every CPU with AVX2 has F16C.
}

}  // namespace feedline
#endif
