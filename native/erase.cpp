// The noise is part of the frozen draws, and `noise` in feedline/vision/_pillow_steps.py makes the same.
#include <algorithm>

#include "planes.h"

namespace feedline {
namespace {

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

// SplitMix64's finaliser.
uint64_t scramble(uint64_t value) {
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

// The sum of eight random bytes is nearly normal, with a mean of 1020 and a standard deviation of 209.
float normal(uint64_t bits) {
  constexpr uint64_t kEven = 0x00FF00FF00FF00FF;
  const int sum = ((bits & kEven) + (bits >> 8 & kEven)) * 0x0001000100010001 >> 48;
  return (sum - 1020) * (1 / 209.0f);
}

}  // namespace

void erase(Planes image, Box box, uint64_t seed, std::array<float, 3> mean, std::array<float, 3> std) {
  for (size_t channel = 0; channel < 3; ++channel) {
    for (size_t row = box.top; row < box.bottom; ++row) {
      uint8_t* out = image.plane(channel) + row * image.width;
      for (size_t i = box.left; i < box.right; ++i) {
        const float value = normal(scramble(seed += kGoldenRatio)) * std[channel] + mean[channel];
        out[i] = std::min(255.0f, std::max(0.0f, value + 0.5f));
      }
    }
  }
}

}  // namespace feedline
