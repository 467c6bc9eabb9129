// Mixup and CutMix of two finished uint8 images, normalised on the way into the batch.
#pragma once

#include "planes.h"
#include "resize.h"

namespace feedline {

constexpr int kShareBits = 8;

// The partner's share of each pixel is `share` / 256, and all of it inside `box`.
struct Mixing {
  int share;
  Box box;
};

// Both images have 3 * width * height values, and `out` as many items.
void mix(const uint8_t* own, const uint8_t* partner, Size size, const Mixing& mixing, const Format& format,
         const Kernels& kernels, uint8_t* out);

}  // namespace feedline
