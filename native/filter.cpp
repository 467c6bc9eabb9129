#include "filter.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace feedline {
namespace {

// How far a curve reaches, in output pixels; or in source pixels where those are larger.
double reach_of(Interpolation interpolation) {
  return interpolation == Interpolation::kLanczos ? 3 : interpolation == Interpolation::kBicubic ? 2 : 1;
}

double cubic(double x) { return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0; }

double lanczos(double x) {
  if (x < 1e-9) return 1;
  const double angle = std::numbers::pi * x / 3, third = std::sin(angle), whole = third * (3 - 4 * third * third);
  return x < 3 ? whole * third / (3 * angle * angle) : 0;
}

}  // namespace

Filter::Filter(const Axis& axis, int64_t length, Interpolation interpolation)
    : size(axis.size),
      begin(length),
      end(0),
      overshoots(reach_of(interpolation) > 1),
      first(round_up(size, kPixelGroup)),
      count(size) {
  const double step = (axis.end - axis.begin) / axis.size;
  const double unit = std::max(step, 1.0), radius = reach_of(interpolation) * unit;
  const auto centre = [&](size_t i) { return axis.begin + ((axis.reversed ? size - 1 - i : i) + 0.5) * step; };
  const auto read = [&](size_t i, int64_t low, int64_t high) {
    first[i] = std::clamp<int64_t>(low, 0, length - 1);
    count[i] = std::clamp<int64_t>(high, first[i] + 1, length) - first[i];
    begin = std::min<size_t>(begin, first[i]);
    end = std::max<size_t>(end, first[i] + count[i]);
  };
  if (interpolation == Interpolation::kNearest) {
    // Pillow's box is float32 and it adds the steps up, which decides between two pixels that are as near.
    const float from = axis.begin, to = axis.end;
    const double apart = static_cast<double>(to - from) / axis.size;
    double at = from + apart / 2;
    for (size_t i = 0; i < size; ++i, at += apart) read(axis.reversed ? size - 1 - i : i, at, 0);
  } else {
    for (size_t i = 0; i < size; ++i) read(i, centre(i) - radius + 0.5, centre(i) + radius + 0.5);
  }

  taps = round_up(*std::max_element(count.begin(), count.end()), kTapGroup);
  weights.resize(first.size() * taps);
  std::vector<double> sums(taps);
  const auto weigh = [&](auto curve) {
    for (size_t i = 0; i < size; ++i) {
      const double offset = first[i] + 0.5 - centre(i);
      double total = 0;
      for (uint32_t k = 0; k < count[i]; ++k) sums[k] = total += curve(std::abs(offset + k));

      // Rounding the running sum, not each weight, keeps the total exact however many taps there are. The sum may be
      // negative, where a cast would round up.
      const double scale = (1 << kWeightBits) / total;
      for (uint32_t k = 0, given = 0; k < count[i]; ++k) {
        const double rounded = sums[k] * scale + 0.5;
        const int due = static_cast<int>(rounded) - (rounded < 0);
        weights[i * taps + k] = static_cast<int16_t>(due - given);
        given = due;
      }
      first[i] -= begin;
    }
  };
  const double per_unit = 1 / unit;
  switch (interpolation) {
    case Interpolation::kNearest: weigh([](double) { return 1.0; }); break;
    case Interpolation::kBilinear: weigh([=](double apart) { return std::max(unit - apart, 1e-9); }); break;
    case Interpolation::kBicubic: weigh([=](double apart) { return cubic(apart * per_unit); }); break;
    case Interpolation::kLanczos: weigh([=](double apart) { return lanczos(apart * per_unit); }); break;
  }
}

}  // namespace feedline
