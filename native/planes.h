// The resized pixels of one output, and the loops that change them in place.
//
// Each loop is plain C++, shaped so that compilers vectorise it, and gives the same bits on every CPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "buffer.h"
#include "filter.h"

namespace feedline {

using Colour = std::array<uint8_t, 3>;

// Red, green and blue, one after another with no gaps.
struct Planes {
  uint8_t* data;
  size_t width, height;

  size_t area() const { return width * height; }
  uint8_t* plane(size_t channel) const { return data + channel * area(); }
};

// colour.cpp. The first four are Pillow's ImageEnhance, to within 1: a factor of 1 changes nothing.
constexpr double kMaxFactor = 100;
void adjust_brightness(Planes image, float factor);
void adjust_contrast(Planes image, float factor);
void adjust_saturation(Planes image, float factor);
void adjust_sharpness(Planes image, float factor, Buffer& scratch);
// Turns each hue by a share of the colour wheel.
void shift_hue(Planes image, double turns);

// blur.cpp. Edges are reflected, as in torchvision.
constexpr double kMaxSigma = 32;
void blur(Planes image, double sigma, Buffer& scratch);

// warp.cpp. The pixel whose centre is (x, y) comes from (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]), as in
// Pillow's Image.transform. Lanczos is taken as bicubic.
using Affine = std::array<double, 6>;
void warp(Planes image, const Affine& m, Interpolation interpolation, Colour fill, Buffer& scratch);

// erase.cpp. Fills a box with noise of this mean and standard deviation, which are for pixels from 0 to 255.
struct Box {
  size_t left, top, right, bottom;
};
void erase(Planes image, Box box, uint64_t seed, std::array<float, 3> mean, std::array<float, 3> std);

}  // namespace feedline
