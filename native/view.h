// From decoded pixels to one output: resize, augment, pad and normalise, while the pixels are in the cache.
#pragma once

#include <span>

#include "resize.h"
#include "steps.h"

namespace feedline {

// What one `Decode` does to every image.
struct View {
  Framing framing;
  Interpolation interpolation;
  Format format;
  Statistics statistics;

  Size output(const Placement& placement) const {
    return framing.crop == Crop::kPad ? framing.size : placement.output();
  }
};

// Where an output lies in the decoded pixels, which are `shrink` times smaller than the stored image.
struct Cut {
  Cut(const View& view, const Placement& placement, int shrink, Size decoded);

  Placement placement;
  Filter x, y;
};

// Fills `out` with (3, height, width) items of `view.output`. `source` starts at pixel (cut.x.begin, cut.y.begin).
void render(const View& view, const Cut& cut, Pixels source, std::span<const Step> steps, const Kernels& kernels,
            uint8_t* out);

}  // namespace feedline
