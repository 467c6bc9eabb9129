// From RGB pixels to the output's planes: resize, mirror, transpose and normalise in one pass.
#pragma once

#include <array>

#include "buffer.h"
#include "kernels.h"

namespace feedline {

// Rows of interleaved RGB.
struct Pixels {
  const uint8_t* data;
  size_t stride;

  Pixels from(size_t column, size_t row) const { return {data + row * stride + 3 * column, stride}; }
};

struct Format {
  Dtype dtype;
  std::array<float, 3> scale, bias;
};

// Writes `count` values of one channel in this format, from item `offset` of `out` on.
inline void store(const uint8_t* values, size_t count, size_t channel, const Format& format, const Kernels& kernels,
                  uint8_t* out, size_t offset) {
  kernels.store(values, count, format.scale[channel], format.bias[channel], format.dtype,
                out + offset * item_size(format.dtype));
}

// Fills `out` with (3, y.size, x.size) items, or (3, x.size, y.size) if `transposed`.
// `source` starts at pixel (x.begin, y.begin), and nothing from x.end or y.end on is read.
void resize(Pixels source, const Filter& x, const Filter& y, bool transposed, const Format& format,
            const Kernels& kernels, Buffer& scratch, uint8_t* out);

}  // namespace feedline
