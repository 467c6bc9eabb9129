// A separable Gaussian in 16-bit fixed point. Values carry 6 more bits than a pixel, so that two can be added.
#include <algorithm>
#include <cmath>
#include <vector>

#include "clones.h"
#include "planes.h"

namespace feedline {
namespace {

constexpr int kExtraBits = 6;
constexpr size_t kMaxUnrolled = 6;

// Weight k is for the two pixels that lie k from the middle, out of 32768. The middle one counts as a pair too.
std::vector<int16_t> weights_for(double sigma) {
  std::vector<double> bell(static_cast<size_t>(3 * sigma + 0.5) + 1);
  double total = 0;
  for (size_t k = 0; k < bell.size(); ++k) total += bell[k] = k ? std::exp(-0.5 * (k / sigma) * (k / sigma)) : 0.5;
  std::vector<int16_t> weights;
  double sum = 0;
  long given = 0;
  // Rounding the running sum keeps the total exact, so a flat colour stays as it is.
  for (const double height : bell) {
    const long due = std::lrint((sum += height) / total * 16384);
    weights.push_back(due - given);
    given = due;
  }
  return weights;
}

size_t reflected(int64_t at, int64_t length) {
  if (length == 1) return 0;
  const int64_t period = 2 * (length - 1), within = std::abs(at) % period;
  return within < length ? within : period - within;
}

// In this form GCC makes one instruction of it on x86: pmulhrsw.
inline int16_t weighted(int16_t a, int16_t b, int16_t weight) {
  return ((static_cast<int16_t>(a + b) * weight >> 14) + 1) >> 1;
}

// Blurs `count` values along the direction in which neighbours lie `step` apart. With a radius that is known at compile
// time, each sum stays in a register.
template <size_t kRadius>
inline void blur_line(const int16_t* __restrict in, ptrdiff_t step, size_t count,
                      const std::vector<int16_t>& weights, int16_t* __restrict out) {
  int16_t near[kRadius + 1];
  std::copy_n(weights.begin(), kRadius + 1, near);
  for (ptrdiff_t i = 0; i < static_cast<ptrdiff_t>(count); ++i) {
    int16_t sum = 0;
#pragma GCC unroll 8
    for (ptrdiff_t k = 0; k <= static_cast<ptrdiff_t>(kRadius); ++k) {
      sum += weighted(in[i - k * step], in[i + k * step], near[k]);
    }
    out[i] = sum;
  }
  for (size_t k = kRadius + 1; k < weights.size(); ++k) {
    const int16_t *before = in - k * step, *after = in + k * step, weight = weights[k];
    for (size_t i = 0; i < count; ++i) out[i] += weighted(before[i], after[i], weight);
  }
}

// The plane is widened and given reflected margins once, so that both passes run over it with no case for an edge.
// Rows are rounded up to whole vectors. What lies in the added part reaches no pixel.
template <size_t kRadius>
FEEDLINE_ALSO_FOR_AVX2 void blur_plane(uint8_t* __restrict plane, size_t width, size_t height,
                                       const std::vector<int16_t>& weights, Buffer& scratch) {
  const size_t radius = weights.size() - 1, span = round_up(width, kPixelGroup);
  const size_t stride = round_up(span + 2 * radius, kPixelGroup), rows = height + 2 * radius;
  auto* __restrict wide = reinterpret_cast<int16_t*>(scratch.reserve(2 * stride * (rows + 2)));
  int16_t *down = wide + stride * rows, *across = down + stride;

  std::vector<size_t> margin(2 * radius);
  for (size_t k = 0; k < radius; ++k) {
    margin[k] = reflected(k - radius, width), margin[radius + k] = reflected(width + k, width);
  }
  for (size_t row = 0; row < rows; ++row) {
    const uint8_t* in = plane + width * reflected(row - radius, height);
    int16_t* out = wide + row * stride;
    for (size_t i = 0; i < width; ++i) out[radius + i] = in[i] << kExtraBits;
    for (size_t k = 0; k < radius; ++k) {
      out[k] = in[margin[k]] << kExtraBits, out[radius + width + k] = in[margin[radius + k]] << kExtraBits;
    }
  }
  for (size_t row = 0; row < height; ++row) {
    blur_line<kRadius>(wide + (row + radius) * stride, stride, stride, weights, down);
    blur_line<kRadius>(down + radius, 1, span, weights, across);
    for (size_t i = 0; i < width; ++i) {
      plane[row * width + i] = std::min<int16_t>(255, static_cast<int16_t>(across[i] + 32) >> kExtraBits);
    }
  }
}

}  // namespace

void blur(Planes image, double sigma, Buffer& scratch) {
  const std::vector<int16_t> weights = weights_for(sigma);
  if (weights.size() == 1) return;
  constexpr decltype(&blur_plane<1>) kernels[kMaxUnrolled] = {blur_plane<1>, blur_plane<2>, blur_plane<3>,
                                                              blur_plane<4>, blur_plane<5>, blur_plane<6>};
  for (size_t channel = 0; channel < 3; ++channel) {
    kernels[std::min(weights.size() - 1, kMaxUnrolled) - 1](image.plane(channel), image.width, image.height, weights,
                                                            scratch);
  }
}

}  // namespace feedline
