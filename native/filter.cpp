#include "filter.h"

#include <algorithm>
#include <cmath>

namespace feedline {

Filter::Filter(const Axis& axis, int64_t length)
    : size(axis.size), begin(length), end(0), first(round_up(size, kPixelGroup)), count(size) {
  const double step = (axis.end - axis.begin) / axis.size;
  const double radius = std::max(step, 1.0);
  const auto centre = [&](size_t i) { return axis.begin + ((axis.reversed ? size - 1 - i : i) + 0.5) * step; };

  for (size_t i = 0; i < size; ++i) {
    const int64_t low = std::clamp<int64_t>(centre(i) - radius + 0.5, 0, length - 1);
    const int64_t high = std::clamp<int64_t>(centre(i) + radius + 0.5, low + 1, length);
    first[i] = low;
    count[i] = high - low;
    begin = std::min<size_t>(begin, low);
    end = std::max<size_t>(end, high);
  }

  taps = round_up(*std::max_element(count.begin(), count.end()), kTapGroup);
  weights.resize(first.size() * taps);
  for (size_t i = 0; i < size; ++i) {
    const double offset = first[i] + 0.5 - centre(i);
    const auto triangle = [&](uint32_t k) { return std::max(radius - std::abs(offset + k), 1e-9); };
    double total = 0;
    for (uint32_t k = 0; k < count[i]; ++k) total += triangle(k);

    // Rounding the running sum, not each weight, keeps the total exact however many taps there are.
    const double scale = (1 << kWeightBits) / total;
    double sum = 0;
    int given = 0;
    for (uint32_t k = 0; k < count[i]; ++k) {
      sum += triangle(k);
      const int due = static_cast<int>(sum * scale + 0.5);
      weights[i * taps + k] = static_cast<int16_t>(due - given);
      given = due;
    }
    first[i] -= begin;
  }
}

}  // namespace feedline
