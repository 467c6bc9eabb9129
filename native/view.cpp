#include "view.h"

#include <algorithm>
#include <cstring>

namespace feedline {
namespace {

thread_local Buffer canvas, scratch;

Axis shrunk(Axis axis, int factor) { return {axis.begin / factor, axis.end / factor, axis.size, axis.reversed}; }

Planes padded(Planes image, Size size, Colour fill, Buffer& buffer) {
  const Planes whole{buffer.reserve(3 * size.width * size.height), static_cast<size_t>(size.width),
                     static_cast<size_t>(size.height)};
  const size_t corner = (whole.height - image.height) / 2 * whole.width + (whole.width - image.width) / 2;
  for (size_t channel = 0; channel < 3; ++channel) {
    std::memset(whole.plane(channel), fill[channel], whole.area());
    for (size_t row = 0; row < image.height; ++row) {
      std::memcpy(whole.plane(channel) + corner + row * whole.width, image.plane(channel) + row * image.width,
                  image.width);
    }
  }
  return whole;
}

}  // namespace

Cut::Cut(const View& view, const Placement& placement, int shrink, Size decoded)
    : placement(placement),
      x(shrunk(placement.x, shrink), decoded.width, view.interpolation),
      y(shrunk(placement.y, shrink), decoded.height, view.interpolation) {}

void render(const View& view, const Cut& cut, Pixels source, std::span<const Step> steps, const Kernels& kernels,
            uint8_t* out) {
  const bool pads = view.framing.crop == Crop::kPad, transposed = cut.placement.transposed;
  if (!pads && std::ranges::all_of(steps, [](const Step& step) { return step.kind == 0; })) {
    resize(source, cut.x, cut.y, transposed, view.format, kernels, scratch, out);
  } else {
    const auto [width, height] = cut.placement.output();
    Planes image{canvas.reserve(3 * width * height), static_cast<size_t>(width), static_cast<size_t>(height)};
    resize(source, cut.x, cut.y, transposed, {Dtype::kUint8, {}, {}}, kernels, scratch, image.data);
    augment(image, steps, view.statistics, scratch);
    if (pads) image = padded(image, view.framing.size, view.statistics.fill(), scratch);
    for (size_t channel = 0; channel < 3; ++channel) {
      store(image.plane(channel), image.area(), channel, view.format, kernels, out, channel * image.area());
    }
  }
  canvas.trim();
  scratch.trim();
}

}  // namespace feedline
