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
};

struct Format {
  Dtype dtype;
  std::array<float, 3> scale, bias;
};

// Fills `out` with (3, y.size, x.size) items, or (3, x.size, y.size) if `transposed`.
// `source` starts at pixel (x.begin, y.begin), and nothing from x.end or y.end on is read.
void resize(Pixels source, const Filter& x, const Filter& y, bool transposed, const Format& format,
            const Kernels& kernels, uint8_t* out);

}  // namespace feedline
