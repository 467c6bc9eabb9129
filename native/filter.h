// The weights of an antialiased resize along one axis, as Pillow defines it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "geometry.h"

namespace feedline {

enum class Interpolation { kNearest, kBilinear, kBicubic, kLanczos };

constexpr int kWeightBits = 14;
// Kernels work in whole groups, so filters are padded with zero weights to multiples of these.
constexpr size_t kTapGroup = 4, kPixelGroup = 16;

constexpr size_t round_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

// Output pixel i is the sum over k < count[i] of weights[i * taps + k] * source[begin + first[i] + k].
// Each pixel's weights sum to exactly 1 << kWeightBits, so a flat colour stays as it is.
struct Filter {
  // For a source of `length` pixels.
  Filter(const Axis& axis, int64_t length, Interpolation interpolation);

  size_t size;
  size_t begin, end;  // the source pixels that are read
  size_t taps;
  bool overshoots;  // whether weights may be negative, and so sums lie outside 0 to 255
  std::vector<uint32_t> first, count;
  std::vector<int16_t> weights;
};

}  // namespace feedline
