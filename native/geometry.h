// Which part of an image becomes the output.
//
// This mirrors feedline/vision/_geometry.py, which is the definition; a test holds the two equal to the bit. Asking
// Python instead would mean opening every file twice, or taking the GIL for every image.
#pragma once

#include <cstdint>

namespace feedline {

struct Size {
  int64_t width, height;
};

enum class Crop { kNone, kCenter, kRandom, kStretch, kPad };

struct Framing {
  Crop crop;
  Size size;
  int64_t resize;  // 0 for none
  double min_ratio, max_ratio;
  bool floor_center = false;
};

// One record's random choices: a row of `Framing.draw`.
struct Draws {
  double flip, left, top;
  struct {
    double wide, tall;
  } attempts[10];
};

// The span [begin, end) of the source becomes `size` output pixels, last to first if `reversed`.
struct Axis {
  double begin, end;
  int64_t size;
  bool reversed;
};

// In the coordinates of the image as it is stored. If `transposed`, x runs down the output.
struct Placement {
  Axis x, y;
  bool transposed;

  Size output() const { return transposed ? Size{y.size, x.size} : Size{x.size, y.size}; }
};

// `orientation` is EXIF's, 1 to 8.
Placement place(const Framing& framing, const Draws& draws, Size stored, int orientation);

}  // namespace feedline
