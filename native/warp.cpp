// Shears and shifts slide whole rows or columns, which need one set of weights each. A rotation needs one a pixel.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "clones.h"
#include "planes.h"

namespace feedline {
namespace {

constexpr size_t kMargin = 2;
// Loops work on whole groups of pixels and drop what lies past the row's end, since a scalar tail would cost as much as
// all the rest.
constexpr size_t kGroup = 32;

// A copy of the image whose edge pixels are repeated outwards, so that every neighbour exists.
struct Source {
  Source(Planes image, Buffer& scratch)
      : stride(image.width + 2 * kMargin + 1), area(stride * (image.height + 2 * kMargin)) {
    uint8_t* out = data = scratch.reserve(3 * area + kGroup);
    std::memset(data + 3 * area, 0, kGroup);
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

  const uint8_t* row(size_t channel, size_t number) const {
    return data + channel * area + (number + kMargin) * stride + kMargin;
  }

  size_t stride, area;
  uint8_t* data;
};

// The weight of neighbour k of kTaps, at `d` past the last pixel centre. Pillow's warps use the cubic with a = -1.
template <int kTaps>
inline float weight(int k, float d) {
  if (kTaps == 2) return k ? d : 1 - d;
  const float rest = 1 - d;
  return k == 0 ? -d * rest * rest : k == 1 ? 1 + d * d * (d - 2) : k == 2 ? d * (1 + d * rest) : -d * d * rest;
}

// Pillow rounds down, which must not take a flat colour to the one below it.
inline uint8_t to_byte(float sum) { return std::clamp(static_cast<int>(sum + 1e-3f), 0, 255); }

inline void put(const uint8_t (&group)[kGroup], Planes image, size_t channel, size_t row, size_t first) {
  uint8_t* out = image.plane(channel) + row * image.width + first;
  first + kGroup <= image.width ? std::memcpy(out, group, kGroup) : std::memcpy(out, group, image.width - first);
}

// A line of `length` pixels in which output pixel i comes from i + `by`.
struct Slide {
  Slide(double by, double length)
      : begin(std::clamp(std::ceil(-0.5 - by), 0.0, length)),
        end(std::clamp(std::ceil(length - 0.5 - by), 0.0, length)),
        whole(std::clamp(std::floor(by), -length - 1, length)),
        rest(by - std::floor(by)) {}

  ptrdiff_t begin, end;  // the output pixels that come from inside the image
  ptrdiff_t whole;
  float rest;
};

template <int kTaps>
FEEDLINE_ALSO_FOR_AVX2 void slide_rows(Planes image, const Source& source, const Affine m, Colour fill) {
  std::vector<uint8_t> line(round_up(image.width, kGroup));
  for (size_t channel = 0; channel < 3; ++channel) {
    std::memset(image.plane(channel), fill[channel], image.area());
    for (size_t row = 0; row < image.height; ++row) {
      const auto [begin, end, whole, rest] = Slide(m[1] * (row + 0.5) + m[2], image.width);
      if (begin >= end) continue;
      const uint8_t* __restrict in = source.row(channel, row) + (begin + whole - (kTaps == 4));
      uint8_t* __restrict out = line.data();
      for (size_t i = 0; i < round_up(end - begin, kGroup); ++i) {
        float sum = 0;
#pragma GCC unroll 4
        for (int k = 0; k < kTaps; ++k) sum += weight<kTaps>(k, rest) * in[i + k];
        out[i] = to_byte(sum);
      }
      std::memcpy(image.plane(channel) + row * image.width + begin, out, end - begin);
    }
  }
}

// Each column is first slid by whole pixels, into a ring of kTaps rows. The rest is then a blend of those rows.
template <int kTaps>
FEEDLINE_ALSO_FOR_AVX2 void slide_columns(Planes image, const Source& source, const Affine m, Colour fill) {
  const size_t width = image.width, span = round_up(width, kGroup), apart = span + kGroup;
  const int32_t height = image.height;
  std::vector<int32_t> begin(span), end(span);
  std::vector<float> weights(kTaps * span);
  std::vector<std::pair<size_t, int32_t>> runs;  // Up to a group of columns that slide by the same whole pixels.
  for (size_t i = 0; i < width; ++i) {
    const Slide slide(m[3] * (i + 0.5) + m[5], height);
    begin[i] = slide.begin, end[i] = slide.end;
    for (int k = 0; k < kTaps; ++k) weights[k * span + i] = weight<kTaps>(k, slide.rest);
    if (i % kGroup == 0 || runs.back().second != slide.whole) runs.emplace_back(i, slide.whole);
  }
  std::vector<uint8_t> ring(kTaps * apart);
  for (size_t channel = 0; channel < 3; ++channel) {
    const uint8_t outside = fill[channel];
    for (int32_t row = 1 - kTaps; row < height; ++row) {
      uint8_t* newest = &ring[(row + kTaps - 1) % kTaps * apart];
      for (const auto& [first, whole] : runs) {
        std::memcpy(newest + first, source.row(channel, std::clamp(row + whole + kTaps / 2, 0, height - 1)) + first,
                    kGroup);
      }
      for (size_t first = 0; row >= 0 && first < width; first += kGroup) {
        uint8_t out[kGroup];
        for (size_t at = 0, i = first; at < kGroup; ++at, ++i) {
          float sum = 0;
#pragma GCC unroll 4
          for (int k = 0; k < kTaps; ++k) sum += weights[k * span + i] * ring[(row + k) % kTaps * apart + i];
          const uint8_t value = to_byte(sum);
          const bool has_begun = begin[i] <= row, has_ended = end[i] <= row;
          out[at] = has_begun && !has_ended ? value : outside;
        }
        put(out, image, channel, row, first);
      }
    }
  }
}

inline int byte_of(uint32_t word, int k) {
  return word >> 8 * (std::endian::native == std::endian::little ? k : 3 - k) & 255;
}

// Each group takes three loops: where its pixels come from, fetching their neighbours, and blending those. Only
// the fetching does not vectorise, and it moves four neighbours at a time.
template <int kTaps>
FEEDLINE_ALSO_FOR_AVX2 void resample(Planes image, const Source& source, const Affine m, Colour fill) {
  const double width = image.width, height = image.height;
  const size_t stride = source.stride;
  for (size_t row = 0; row < image.height; ++row) {
    for (size_t first = 0; first < image.width; first += kGroup) {
      int32_t left[kGroup], top[kGroup], is_inside[kGroup];
      float across[kTaps][kGroup], down[kTaps][kGroup];
      const double y = row + 0.5, start = first + 0.5;
      for (int i = 0; i < int{kGroup}; ++i) {
        const double x = start + i, from_x = m[0] * x + m[1] * y + m[2], from_y = m[3] * x + m[4] * y + m[5];
        const bool inside = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height);
        const double column = (inside ? from_x : 0) + kMargin - 0.5, line = (inside ? from_y : 0) + kMargin - 0.5;
        left[i] = column, top[i] = line, is_inside[i] = inside;
#pragma GCC unroll 4
        for (int k = 0; k < kTaps; ++k) {
          across[k][i] = weight<kTaps>(k, column - left[i]), down[k][i] = weight<kTaps>(k, line - top[i]);
        }
      }

      uint32_t neighbours[3][kTaps][kGroup];
      for (int i = 0; i < int{kGroup}; ++i) {
        const uint8_t* at = source.data + (top[i] - (kTaps == 4)) * stride + (left[i] - (kTaps == 4));
        for (int channel = 0; channel < 3; ++channel) {
          for (int k = 0; k < kTaps; ++k) {
            std::memcpy(&neighbours[channel][k][i], at + channel * source.area + k * stride, 4);
          }
        }
      }

      for (int channel = 0; channel < 3; ++channel) {
        uint8_t out[kGroup];
        const uint8_t outside = fill[channel];
        for (int i = 0; i < int{kGroup}; ++i) {
          float sum = 0;
#pragma GCC unroll 4
          for (int k = 0; k < kTaps; ++k) {
            float line = 0;
#pragma GCC unroll 4
            for (int j = 0; j < kTaps; ++j) line += across[j][i] * byte_of(neighbours[channel][k][i], j);
            sum += down[k][i] * line;
          }
          const uint8_t value = to_byte(sum);
          out[i] = is_inside[i] ? value : outside;
        }
        put(out, image, channel, row, first);
      }
    }
  }
}

template <int kTaps>
void interpolate(Planes image, const Source& source, const Affine& m, Colour fill) {
  const bool slides = m[0] == 1 && m[4] == 1;
  if (slides && m[3] == 0 && m[5] == 0) return slide_rows<kTaps>(image, source, m, fill);
  if (slides && m[1] == 0 && m[2] == 0) return slide_columns<kTaps>(image, source, m, fill);
  resample<kTaps>(image, source, m, fill);
}

// Pillow steps through the source with 16 bits after the point, which decides between two pixels that are as near.
void take_nearest(Planes image, const Source& source, const Affine& m, Colour fill) {
  const auto fixed = [](double value) { return static_cast<int64_t>(std::floor(value * 65536 + 0.5)); };
  const int64_t step_x = fixed(m[0]), step_y = fixed(m[3]);
  uint8_t *__restrict red = image.plane(0), *__restrict green = image.plane(1), *__restrict blue = image.plane(2);
  const uint8_t* corner = source.row(0, 0);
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
  (interpolation == Interpolation::kBilinear ? interpolate<2> : interpolate<4>)(image, source, m, fill);
}

}  // namespace feedline
