#include "resize.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace feedline {
namespace {

// Past this many rows for each column, the rows are resized first in any case: all of them would not fit in memory.
constexpr size_t kTallest = 100;

// Both orders call emit(channel, row, values) for each output row, while it is still in the first-level cache.

// Blending rows is the cheaper pass a pixel, and leaves the other only the output's rows to do.
template <typename Emit>
void height_first(Pixels source, const Filter& x, const Filter& y, const Kernels& kernels, Emit emit) {
  const size_t bytes = 3 * (x.end - x.begin), stride = bytes + row_slack(x), plane = x.first.size();
  std::vector<uint8_t> blended(2 * stride), planes(6 * plane);
  for (size_t top = 0; top < y.size; top += 2) {
    const size_t rows = std::min<size_t>(2, y.size - top);
    for (size_t i = 0, row = top; i < rows; ++i, ++row) {
      kernels.blend_rows(source.data + y.first[row] * source.stride, source.stride, bytes, &y.weights[row * y.taps],
                         y.count[row], &blended[i * stride]);
    }
    kernels.blend_columns(blended.data(), stride, x, planes.data());
    for (size_t i = 0; i < 3 * rows; ++i) emit(i % 3, top + i / 3, &planes[i * plane]);
  }
}

template <typename Emit>
void width_first(Pixels source, const Filter& x, const Filter& y, const Kernels& kernels, Buffer& scratch, Emit emit) {
  const size_t bytes = 3 * (x.end - x.begin), stride = bytes + row_slack(x), plane = x.first.size();
  const size_t rows = y.end - y.begin;
  uint8_t* narrowed = scratch.reserve(round_up(rows, 2) * 3 * plane);
  std::vector<uint8_t> pair(2 * stride), planes(3 * plane);
  for (size_t top = 0; top < rows; top += 2) {
    for (size_t i = 0; i < 2 && top + i < rows; ++i) {
      std::memcpy(&pair[i * stride], source.from(0, top + i).data, bytes);
    }
    kernels.blend_columns(pair.data(), stride, x, narrowed + top * 3 * plane);
  }
  for (size_t row = 0; row < y.size; ++row) {
    kernels.blend_rows(narrowed + y.first[row] * 3 * plane, 3 * plane, 3 * plane, &y.weights[row * y.taps],
                       y.count[row], planes.data());
    for (size_t channel = 0; channel < 3; ++channel) emit(channel, row, &planes[channel * plane]);
  }
}

}  // namespace

void resize(Pixels source, const Filter& x, const Filter& y, bool transposed, const Format& format,
            const Kernels& kernels, Buffer& scratch, uint8_t* out) {
  const size_t area = x.size * y.size;
  if (transposed) {
    uint8_t* turned = scratch.reserve(3 * area);
    height_first(source, x, y, kernels, [&](size_t channel, size_t row, const uint8_t* values) {
      for (size_t i = 0; i < x.size; ++i) turned[channel * area + i * y.size + row] = values[i];
    });
    for (size_t channel = 0; channel < 3; ++channel) {
      store(turned + channel * area, area, channel, format, kernels, out, channel * area);
    }
    return;
  }
  const auto emit = [&](size_t channel, size_t row, const uint8_t* values) {
    store(values, x.size, channel, format, kernels, out, channel * area + row * x.size);
  };
  // What overshoots is clipped between the passes, so their order shows. torchvision takes the upright image's width
  // first, as Pillow always did before release 13.
  if (x.overshoots && y.end - y.begin <= kTallest * (x.end - x.begin)) {
    return width_first(source, x, y, kernels, scratch, emit);
  }
  height_first(source, x, y, kernels, emit);
}

}  // namespace feedline
