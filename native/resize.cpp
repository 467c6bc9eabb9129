#include "resize.h"

#include <algorithm>
#include <vector>

namespace feedline {
namespace {

// Calls emit(channel, row, values) for each output row, while it is still in the first-level cache.
// Rows are blended first: that pass is the cheaper a pixel, and leaves the other only the output's rows to do.
template <typename Emit>
void for_each_row(Pixels source, const Filter& x, const Filter& y, const Kernels& kernels, Emit emit) {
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

}  // namespace

void resize(Pixels source, const Filter& x, const Filter& y, bool transposed, const Format& format,
            const Kernels& kernels, uint8_t* out) {
  const size_t area = x.size * y.size;
  const auto store = [&](size_t channel, size_t offset, const uint8_t* values, size_t count) {
    kernels.store(values, count, format.scale[channel], format.bias[channel], format.dtype,
                  out + (channel * area + offset) * item_size(format.dtype));
  };
  if (!transposed) {
    return for_each_row(source, x, y, kernels, [&](size_t channel, size_t row, const uint8_t* values) {
      store(channel, row * x.size, values, x.size);
    });
  }
  std::vector<uint8_t> turned(3 * area);
  for_each_row(source, x, y, kernels, [&](size_t channel, size_t row, const uint8_t* values) {
    for (size_t i = 0; i < x.size; ++i) turned[channel * area + i * y.size + row] = values[i];
  });
  for (size_t channel = 0; channel < 3; ++channel) store(channel, 0, &turned[channel * area], area);
}

}  // namespace feedline
