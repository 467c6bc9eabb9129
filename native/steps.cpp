#include "steps.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tables.h"

namespace feedline {
namespace {

constexpr double kMaxAmount = 1000, kMaxSeed = 0x1p53;

Kind kind_of(const Step& step) { return static_cast<Kind>(static_cast<int>(step.kind)); }

bool is_within(double value, double least, double most) { return least <= value && value <= most; }

// Anticlockwise about the middle. Rounding makes quarter turns exact.
Affine rotation(double degrees, double width, double height) {
  const double angle = -degrees * (std::numbers::pi / 180), x = width / 2, y = height / 2;
  const double cos = std::rint(std::cos(angle) * 1e15) / 1e15, sin = std::rint(std::sin(angle) * 1e15) / 1e15;
  return {cos, sin, cos * -x + sin * -y + x, -sin, cos, -sin * -x + cos * -y + y};
}

Box box_of(const Step& step, Planes image) {
  const auto at = [](double share, size_t length) { return static_cast<size_t>(share * length + 0.5); };
  const auto [left, top, right, bottom] = step.more;
  return {at(left, image.width), at(top, image.height), at(right, image.width), at(bottom, image.height)};
}

// Returns false if the step is of another kind.
bool add_to(Tables& tables, const Step& step) {
  switch (kind_of(step)) {
    case Kind::kNothing: return true;
    case Kind::kPosterize: return tables.posterize(step.amount), true;
    case Kind::kSolarize: return tables.solarize(step.amount), true;
    case Kind::kSolarizeAdd: return tables.solarize_add(step.amount), true;
    case Kind::kAutocontrast: return tables.autocontrast(), true;
    case Kind::kEqualize: return tables.equalize(), true;
    default: return false;
  }
}

void change(Planes image, const Step& step, const Statistics& statistics, Buffer& scratch) {
  const double amount = step.amount;
  const auto move = [&](const Affine& m) {
    const auto interpolation = static_cast<Interpolation>(static_cast<int>(step.more[0]));
    warp(image, m, interpolation, step.more[1] ? Colour{} : statistics.fill(), scratch);
  };
  switch (kind_of(step)) {
    case Kind::kBrightness: return adjust_brightness(image, amount);
    case Kind::kContrast: return adjust_contrast(image, amount);
    case Kind::kSaturation: return adjust_saturation(image, amount);
    case Kind::kSharpness: return adjust_sharpness(image, amount, scratch);
    case Kind::kHue: return shift_hue(image, amount);
    case Kind::kBlur: return blur(image, amount, scratch);
    case Kind::kShearX: return move({1, amount, 0, 0, 1, 0});
    case Kind::kShearY: return move({1, 0, 0, amount, 1, 0});
    case Kind::kShiftX: return move({1, 0, amount * image.width, 0, 1, 0});
    case Kind::kShiftY: return move({1, 0, 0, 0, 1, amount * image.height});
    case Kind::kRotate: return move(rotation(amount, image.width, image.height));
    case Kind::kErase: return erase(image, box_of(step, image), amount, statistics.mean, statistics.std);
    default: return;
  }
}

}  // namespace

Colour Statistics::fill() const {
  Colour colour;
  for (size_t i = 0; i < 3; ++i) colour[i] = std::rint(std::min(255.0f, std::max(0.0f, mean[i])));
  return colour;
}

bool is_valid(const Step& step) {
  if (!is_within(step.kind, 0, static_cast<int>(Kind::kErase))) return false;
  switch (kind_of(step)) {
    case Kind::kBrightness:
    case Kind::kContrast:
    case Kind::kSaturation:
    case Kind::kSharpness: return is_within(step.amount, 0, kMaxFactor);
    case Kind::kBlur: return is_within(step.amount, 0, kMaxSigma);
    case Kind::kPosterize: return is_within(step.amount, 0, 8);
    case Kind::kErase:
      return is_within(step.amount, 0, kMaxSeed) &&
             std::ranges::all_of(step.more, [](double share) { return is_within(share, 0, 1); });
    default:
      return is_within(step.amount, -kMaxAmount, kMaxAmount) &&
             is_within(step.more[0], 0, static_cast<int>(Interpolation::kLanczos));
  }
}

void augment(Planes image, std::span<const Step> steps, const Statistics& statistics, Buffer& scratch) {
  Tables tables(image);
  for (const Step& step : steps) {
    if (add_to(tables, step)) continue;
    tables.apply();
    change(image, step, statistics, scratch);
  }
  tables.apply();
}

}  // namespace feedline
