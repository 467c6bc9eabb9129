// The inner loops of a resize. Every set of kernels gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "filter.h"

namespace feedline {

enum class Dtype { kUint8, kFloat32, kFloat16, kBfloat16 };

constexpr size_t item_size(Dtype dtype) { return dtype == Dtype::kUint8 ? 1 : dtype == Dtype::kFloat32 ? 4 : 2; }

// How far `blend_columns` may read past the end of a row. Those bytes get no weight.
constexpr size_t row_slack(const Filter& filter) { return 3 * filter.taps + 4; }

struct Kernels {
  // Sums `count` weighted rows of `bytes` bytes, `stride` apart. If `count` is odd, weights[count] must be 0.
  void (*blend_rows)(const uint8_t* rows, size_t stride, size_t bytes, const int16_t* weights, size_t count,
                     uint8_t* out);
  // Resizes two RGB rows, `stride` apart, into six of filter.first.size() bytes: R, G and B of one, then the other.
  void (*blend_columns)(const uint8_t* rows, size_t stride, const Filter& filter, uint8_t* out);
  // Writes values * scale + bias, worked out in float32, as `dtype`. uint8 is copied as it is.
  void (*store)(const uint8_t* values, size_t count, float scale, float bias, Dtype dtype, uint8_t* out);
};

const Kernels& portable_kernels();

// Null where this CPU cannot run them.
const Kernels* avx2_kernels();

}  // namespace feedline
