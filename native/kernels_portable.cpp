// Plain loops, shaped so that compilers vectorise them for whatever CPU they target.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels.h"

namespace feedline {
namespace {

constexpr int32_t kHalf = 1 << (kWeightBits - 1);

uint8_t to_byte(int32_t sum) { return std::clamp(sum >> kWeightBits, 0, 255); }

void blend_rows(const uint8_t* rows, size_t stride, size_t bytes, const int16_t* weights, size_t count, uint8_t* out) {
  constexpr size_t kChunk = 256;
  for (size_t at = 0; at < bytes; at += kChunk) {
    const size_t length = std::min(kChunk, bytes - at);
    int32_t sums[kChunk];
    std::fill_n(sums, length, kHalf);
    for (size_t k = 0; k < count; ++k) {
      for (size_t i = 0; i < length; ++i) sums[i] += weights[k] * rows[k * stride + at + i];
    }
    for (size_t i = 0; i < length; ++i) out[at + i] = to_byte(sums[i]);
  }
}

void blend_columns(const uint8_t* rows, size_t stride, const Filter& filter, uint8_t* out) {
  const size_t plane = filter.first.size();
  for (size_t row = 0; row < 2; ++row) {
    for (size_t i = 0; i < filter.size; ++i) {
      const uint8_t* pixels = rows + row * stride + 3 * size_t{filter.first[i]};
      const int16_t* weights = &filter.weights[i * filter.taps];
      int32_t sums[3] = {kHalf, kHalf, kHalf};
      for (size_t k = 0; k < filter.count[i]; ++k) {
        for (size_t c = 0; c < 3; ++c) sums[c] += weights[k] * pixels[3 * k + c];
      }
      for (size_t c = 0; c < 3; ++c) out[(3 * row + c) * plane + i] = to_byte(sums[c]);
    }
  }
}

// Drops the low `count` bits, rounding to nearest and ties to even.
uint32_t round_off(uint32_t bits, int count) { return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count; }

uint16_t to_bfloat16(float value) { return round_off(std::bit_cast<uint32_t>(value), 16); }

uint16_t to_float16(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (magnitude < 0x1p-14f) return sign | std::lrint(magnitude * 0x1p24f);  // subnormal
  const uint32_t rebiased = std::bit_cast<uint32_t>(magnitude) - ((127 - 15) << 23);
  return sign | std::min<uint32_t>(round_off(rebiased, 13), 0x7C00);  // at most infinity
}

void store(const uint8_t* values, size_t count, float scale, float bias, Dtype dtype, uint8_t* out) {
  const auto store_as = [=](auto convert) {
    for (size_t i = 0; i < count; ++i) {
      const auto item = convert(values[i] * scale + bias);
      std::memcpy(out + i * sizeof item, &item, sizeof item);
    }
  };
  switch (dtype) {
    case Dtype::kUint8:
      std::memcpy(out, values, count);
      return;
    case Dtype::kFloat32:
      return store_as([](float value) { return value; });
    case Dtype::kFloat16:
      return store_as([](float value) { return to_float16(value); });
    case Dtype::kBfloat16:
      return store_as([](float value) { return to_bfloat16(value); });
  }
}

}  // namespace

const Kernels& portable_kernels() {
  static constexpr Kernels kernels{blend_rows, blend_columns, store};
  return kernels;
}

}  // namespace feedline
