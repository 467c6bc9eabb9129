// Each output row takes three loops: where its pixels come from, fetching their neighbours, and blending those. Only
// the fetching does not vectorise, and it moves four neighbours at a time.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "clones.h"
#include "planes.h"

namespace feedline {
namespace {

constexpr size_t kMargin = 2, kChunk = 256;

// A copy of the image whose edge pixels are repeated outwards, so that every neighbour exists.
struct Source {
  Source(Planes image, Buffer& scratch)
      : stride(image.width + 2 * kMargin + 1), area(stride * (image.height + 2 * kMargin)) {
    uint8_t* out = data = scratch.reserve(3 * area);
    for (size_t channel = 0; channel < 3; ++channel) {
      for (size_t row = 0; row < image.height + 2 * kMargin; ++row, out += stride) {
        const size_t nearest = std::min(row - std::min(row, kMargin), image.height - 1);
        const uint8_t* in = image.plane(channel) + nearest * image.width;
        std::memset(out, in[0], kMargin);
        std::memcpy(out + kMargin, in, image.width);
        std::memset(out + kMargin + image.width, in[image.width - 1], kMargin + 1);
      }
    }
  }

  size_t stride, area;
  uint8_t* data;
};

// The weight of neighbour k of kTaps, at `d` past the last pixel centre. Pillow's warps use the cubic with a = -1.
template <int kTaps>
inline float weight(int k, float d) {
  if (kTaps == 1) return 1;
  if (kTaps == 2) return k ? d : 1 - d;
  const float rest = 1 - d;
  return k == 0 ? -d * rest * rest : k == 1 ? 1 + d * d * (d - 2) : k == 2 ? d * (1 + d * rest) : -d * d * rest;
}

inline int byte_of(uint32_t word, int k) { return word >> 8 * (std::endian::native == std::endian::little ? k : 3 - k) & 255; }

// An axis along which pixels do not move needs one tap.
template <int kAcross, int kDown>
FEEDLINE_ALSO_FOR_AVX2 void resample(Planes image, const Source& source, const Affine m, Colour fill) {
  const double width = image.width, height = image.height;
  const size_t stride = source.stride;
  for (size_t row = 0; row < image.height; ++row) {
    for (size_t first = 0; first < image.width; first += kChunk) {
      const int count = std::min(kChunk, image.width - first);
      int32_t left[kChunk], top[kChunk], is_inside[kChunk];
      float right_by[kChunk], down_by[kChunk];
      const double y = row + 0.5, start = first + 0.5;
      for (int i = 0; i < count; ++i) {
        const double x = start + i, from_x = m[0] * x + m[1] * y + m[2], from_y = m[3] * x + m[4] * y + m[5];
        const bool inside = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height);
        const double across = (inside ? from_x : 0) + kMargin - 0.5, down = (inside ? from_y : 0) + kMargin - 0.5;
        left[i] = across, top[i] = down, is_inside[i] = inside;
        right_by[i] = across - left[i], down_by[i] = down - top[i];
      }

      uint32_t neighbours[3][kDown][kChunk];
      for (int i = 0; i < count; ++i) {
        const uint8_t* at = source.data + (top[i] - (kDown == 4)) * stride + (left[i] - (kAcross == 4));
        for (int channel = 0; channel < 3; ++channel) {
          for (int k = 0; k < kDown; ++k) std::memcpy(&neighbours[channel][k][i], at + channel * source.area + k * stride, 4);
        }
      }

      for (int channel = 0; channel < 3; ++channel) {
        uint8_t* __restrict out = image.plane(channel) + row * image.width + first;
        const int outside = fill[channel];
        for (int i = 0; i < count; ++i) {
          float sum = 1e-3f;  // The result is rounded down, which must not take a flat colour to the one below it.
#pragma GCC unroll 4
          for (int k = 0; k < kDown; ++k) {
            float line = 0;
#pragma GCC unroll 4
            for (int j = 0; j < kAcross; ++j) line += weight<kAcross>(j, right_by[i]) * byte_of(neighbours[channel][k][i], j);
            sum += weight<kDown>(k, down_by[i]) * line;
          }
          const int value = std::clamp(static_cast<int>(sum), 0, 255);
          out[i] = is_inside[i] ? value : outside;
        }
      }
    }
  }
}

template <int kTaps>
void resample_with(Planes image, const Source& source, const Affine& m, Colour fill) {
  const bool keeps_columns = m[0] == 1 && m[1] == 0 && m[2] == 0, keeps_rows = m[3] == 0 && m[4] == 1 && m[5] == 0;
  (keeps_rows ? resample<kTaps, 1> : keeps_columns ? resample<1, kTaps> : resample<kTaps, kTaps>)(image, source, m, fill);
}

// Pillow steps through the source with 16 bits after the point, which decides between two pixels that are as near.
void take_nearest(Planes image, const Source& source, const Affine& m, Colour fill) {
  const auto fixed = [](double value) { return static_cast<int64_t>(std::floor(value * 65536 + 0.5)); };
  const int64_t step_x = fixed(m[0]), step_y = fixed(m[3]);
  uint8_t *__restrict red = image.plane(0), *__restrict green = image.plane(1), *__restrict blue = image.plane(2);
  const uint8_t* corner = source.data + kMargin * source.stride + kMargin;
  for (int64_t row = 0; row < static_cast<int64_t>(image.height); ++row) {
    int64_t x = fixed(m[2] + m[0] / 2 + m[1] / 2) + row * fixed(m[1]);
    int64_t y = fixed(m[5] + m[3] / 2 + m[4] / 2) + row * fixed(m[4]);
    for (size_t i = 0; i < image.width; ++i, x += step_x, y += step_y) {
      const uint64_t column = x >> 16, line = y >> 16;
      const bool is_inside = column < image.width && line < image.height;
      const uint8_t* at = is_inside ? corner + line * source.stride + column : fill.data();
      const size_t apart = is_inside ? source.area : 1;
      *red++ = at[0], *green++ = at[apart], *blue++ = at[2 * apart];
    }
  }
}

}  // namespace

void warp(Planes image, const Affine& m, Interpolation interpolation, Colour fill, Buffer& scratch) {
  const Source source(image, scratch);
  if (interpolation == Interpolation::kNearest) return take_nearest(image, source, m, fill);
  (interpolation == Interpolation::kBilinear ? resample_with<2> : resample_with<4>)(image, source, m, fill);
}

}  // namespace feedline
