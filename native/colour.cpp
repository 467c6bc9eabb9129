#include <algorithm>
#include <cmath>
#include <cstring>

#include "clones.h"
#include "planes.h"

namespace feedline {
namespace {

// A factor from 0 to kMaxFactor, in two parts that keep a blend within 16 bits.
struct Factor {
  Factor(float factor) : whole(factor), fraction(std::min(32767.0f, std::ceil((factor - whole) * 32768))) {}

  int16_t whole, fraction;
};

// From `base` towards `value`, and past it if `factor` is over 1. Rounded down, as by Pillow.
inline uint8_t blend(int16_t base, int16_t value, Factor factor) {
  const int16_t apart = value - base, part = static_cast<int16_t>(2 * apart) * factor.fraction >> 16;
  return std::clamp<int16_t>(base + factor.whole * apart + part, 0, 255);
}

// ITU-R 601, rounded as Pillow does it.
inline int luma(int red, int green, int blue) { return (19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16; }

FEEDLINE_ALSO_FOR_AVX2
void blend_from(int16_t base, Factor factor, uint8_t* values, size_t count) {
  for (size_t i = 0; i < count; ++i) values[i] = blend(base, values[i], factor);
}

FEEDLINE_ALSO_FOR_AVX2
uint64_t total_luma(const uint8_t* red, const uint8_t* green, const uint8_t* blue, size_t count) {
  constexpr size_t kChunk = 1 << 16;  // Sums in 32 bits take half as many vectors.
  uint64_t total = 0;
  for (size_t at = 0; at < count; at += kChunk) {
    uint32_t sum = 0;
    for (size_t i = at; i < std::min(at + kChunk, count); ++i) sum += luma(red[i], green[i], blue[i]);
    total += sum;
  }
  return total;
}

FEEDLINE_ALSO_FOR_AVX2
void blend_from_grey(uint8_t* __restrict red, uint8_t* __restrict green, uint8_t* __restrict blue, size_t count,
                     Factor factor) {
  if (factor.whole == 0 && factor.fraction == 0) {
    for (size_t i = 0; i < count; ++i) red[i] = green[i] = blue[i] = luma(red[i], green[i], blue[i]);
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    const int16_t grey = luma(red[i], green[i], blue[i]);
    red[i] = blend(grey, red[i], factor);
    green[i] = blend(grey, green[i], factor);
    blue[i] = blend(grey, blue[i], factor);
  }
}

// The base is a 3 x 3 mean in which the middle pixel counts five times. All rows are taken as one line, so the first
// and last columns come out wrong.
FEEDLINE_ALSO_FOR_AVX2
void blend_from_smooth(const uint8_t* __restrict plane, size_t width, size_t height, Factor factor,
                       uint8_t* __restrict out) {
  for (size_t i = width + 1; i + 1 < width * (height - 1); ++i) {
    const uint8_t *middle = plane + i, *above = middle - width, *below = middle + width;
    const uint16_t sum =
        above[-1] + above[0] + above[1] + middle[-1] + 5 * middle[0] + middle[1] + below[-1] + below[0] + below[1] + 6;
    out[i] = blend(static_cast<uint16_t>(sum / 13), *middle, factor);
  }
}

// A hue is measured in units in which the wheel is 6 * chroma long. So there is no division, and all fits in 16 bits.
FEEDLINE_ALSO_FOR_AVX2
void turn_hues(uint8_t* __restrict red, uint8_t* __restrict green, uint8_t* __restrict blue, size_t count,
               uint16_t turn) {
  for (size_t i = 0; i < count; ++i) {
    const int16_t r = red[i], g = green[i], b = blue[i];
    const int16_t most = std::max(r, std::max(g, b)), chroma = most - std::min(r, std::min(g, b)), wheel = 6 * chroma;
    const auto wrapped = [=](int16_t hue) -> int16_t { return hue >= wheel ? hue - wheel : hue; };
    const int16_t of_red = wheel + g - b, of_green = 2 * chroma + b - r, of_blue = 4 * chroma + r - g;
    const uint16_t twice = (uint32_t{static_cast<uint16_t>(2 * wheel)} * turn) >> 16;
    const int16_t hue = wrapped(wrapped(most == r ? of_red : most == g ? of_green : of_blue) + ((twice + 1) >> 1));
    const auto channel = [=](int16_t sixths) -> uint8_t {
      const int16_t rising = wrapped(hue + sixths * chroma), falling = 4 * chroma - rising;
      return most - std::max<int16_t>(0, std::min(chroma, std::min(rising, falling)));
    };
    red[i] = channel(5), green[i] = channel(3), blue[i] = channel(1);
  }
}

}  // namespace

void adjust_brightness(Planes image, float factor) { blend_from(0, factor, image.data, 3 * image.area()); }

void adjust_contrast(Planes image, float factor) {
  const uint64_t total = total_luma(image.plane(0), image.plane(1), image.plane(2), image.area());
  blend_from((2 * total + image.area()) / (2 * image.area()), factor, image.data, 3 * image.area());
}

void adjust_saturation(Planes image, float factor) {
  blend_from_grey(image.plane(0), image.plane(1), image.plane(2), image.area(), factor);
}

void adjust_sharpness(Planes image, float factor, Buffer& scratch) {
  uint8_t* copy = scratch.reserve(image.area());
  for (size_t channel = 0; channel < 3; ++channel) {
    uint8_t* plane = image.plane(channel);
    std::memcpy(copy, plane, image.area());
    blend_from_smooth(copy, image.width, image.height, factor, plane);
    for (size_t first = 0, last = image.width - 1; first < image.area(); first += image.width, last += image.width) {
      plane[first] = copy[first], plane[last] = copy[last];
    }
  }
}

void shift_hue(Planes image, double turns) {
  turn_hues(image.plane(0), image.plane(1), image.plane(2), image.area(), std::lrint(turns * 65536) & 0xFFFF);
}

}  // namespace feedline
