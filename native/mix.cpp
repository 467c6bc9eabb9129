#include "mix.h"

#include <algorithm>
#include <vector>

#include "clones.h"

namespace feedline {
namespace {

FEEDLINE_ALSO_FOR_AVX2
void blend(const uint8_t* own, const uint8_t* partner, uint16_t share, size_t count, uint8_t* __restrict out) {
  const uint16_t rest = (1 << kShareBits) - share;
  for (size_t i = 0; i < count; ++i) {
    out[i] = static_cast<uint16_t>(own[i] * rest + partner[i] * share + (1 << (kShareBits - 1))) >> kShareBits;
  }
}

}  // namespace

void mix(const uint8_t* own, const uint8_t* partner, Size size, const Mixing& mixing, const Format& format,
         const Kernels& kernels, uint8_t* out) {
  const size_t width = size.width, height = size.height;
  const Box& box = mixing.box;
  std::vector<uint8_t> values(width);
  for (size_t line = 0, at = 0; line < 3 * height; ++line, at += width) {
    blend(own + at, partner + at, mixing.share, width, values.data());
    if (box.top <= line % height && line % height < box.bottom) {
      std::copy(partner + at + box.left, partner + at + box.right, values.begin() + box.left);
    }
    store(values.data(), width, line / height, format, kernels, out, at);
  }
}

}  // namespace feedline
