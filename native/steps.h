// Carrying out the augmentation steps that were drawn for an output. feedline/vision/_steps.py defines them.
#pragma once

#include <span>

#include "planes.h"

namespace feedline {

enum class Kind {
  kNothing,
  kBrightness,
  kContrast,
  kSaturation,
  kSharpness,
  kHue,
  kBlur,
  kPosterize,
  kSolarize,
  kSolarizeAdd,
  kAutocontrast,
  kEqualize,
  kShearX,
  kShearY,
  kShiftX,
  kShiftY,
  kRotate,
  kErase,
};

struct Step {
  double kind, amount, more[4];
};

// What the data's pixels are like, from 0 to 255. The mean fills what a warp or padding leaves empty.
struct Statistics {
  std::array<float, 3> mean, std;

  Colour fill() const;
};

// Whether `augment` may be given it.
bool is_valid(const Step& step);

void augment(Planes image, std::span<const Step> steps, const Statistics& statistics, Buffer& scratch);

}  // namespace feedline
