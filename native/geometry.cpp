#include "geometry.h"

#include <algorithm>
#include <cmath>

namespace feedline {
namespace {

struct Axes {
  Axis x, y;
};

Axes random_crop(const Framing& framing, const Draws& draws, Size image) {
  const double width = image.width, height = image.height;
  const auto box = [&](double left, double top, double w, double h) {
    return Axes{{left, left + w, framing.size.width, false}, {top, top + h, framing.size.height, false}};
  };
  for (const auto& [wide, tall] : draws.attempts) {
    const double w = std::rint(std::sqrt(width * height * wide)), h = std::rint(std::sqrt(width * height * tall));
    if (0 < w && w <= width && 0 < h && h <= height) {
      return box(std::floor(draws.left * (width - w + 1)), std::floor(draws.top * (height - h + 1)), w, h);
    }
  }
  const double w = std::clamp(std::rint(height * framing.max_ratio), 1.0, width);
  const double h = std::clamp(std::rint(width / framing.min_ratio), 1.0, height);
  return box(std::floor((width - w) / 2), std::floor((height - h) / 2), w, h);
}

Size cover(Size image, Size least) {
  if (least.width * image.height >= least.height * image.width) {
    return {least.width, least.width * image.height / image.width};
  }
  return {least.height * image.width / image.height, least.height};
}

Size fit(Size image, Size most) {
  const auto scaled = [](int64_t side, int64_t to, int64_t from) {
    return std::max<int64_t>(1, (2 * side * to + from) / (2 * from));
  };
  if (most.width * image.height <= most.height * image.width) {
    return {most.width, scaled(image.height, most.width, image.width)};
  }
  return {scaled(image.width, most.height, image.height), most.height};
}

Axes frame(const Framing& framing, const Draws& draws, Size image) {
  if (framing.crop == Crop::kRandom) return random_crop(framing, draws, image);
  const Size least{std::max(framing.size.width, framing.resize), std::max(framing.size.height, framing.resize)};
  const Size resized = framing.crop == Crop::kPad       ? fit(image, framing.size)
                       : framing.crop == Crop::kStretch ? least
                                                        : cover(image, least);
  const Size kept = framing.crop == Crop::kNone || framing.crop == Crop::kPad ? resized : framing.size;
  const auto middle = [&](int64_t source, int64_t resized, int64_t kept) {
    const double first = framing.floor_center ? (resized - kept) / 2 : std::rint((resized - kept) / 2.0);
    return Axis{first * source / resized, (first + kept) * source / resized, kept, false};
  };
  return {middle(image.width, resized.width, kept.width), middle(image.height, resized.height, kept.height)};
}

Axis mirrored(Axis axis, int64_t length) { return {length - axis.end, length - axis.begin, axis.size, !axis.reversed}; }

}  // namespace

Placement place(const Framing& framing, const Draws& draws, Size stored, int orientation) {
  const bool transposed = orientation >= 5;
  const Size upright = transposed ? Size{stored.height, stored.width} : stored;
  auto [x, y] = frame(framing, draws, upright);
  x.reversed = draws.flip != 0;
  if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) x = mirrored(x, upright.width);
  if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) y = mirrored(y, upright.height);
  return transposed ? Placement{y, x, true} : Placement{x, y, false};
}

}  // namespace feedline
