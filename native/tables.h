// The steps that give each value of a channel another, as Pillow's ImageOps does them.
#pragma once

#include <array>

#include "planes.h"

namespace feedline {

// Collects a run of such steps into one table for each channel, so that the pixels are gone through once.
class Tables {
 public:
  explicit Tables(Planes image) : image_(image) {}

  void posterize(int bits);
  void solarize(double threshold);
  void solarize_add(int amount);
  void autocontrast();
  void equalize();

  // Changes the pixels. Call it before anything else reads or writes them.
  void apply();

 private:
  using Histogram = std::array<uint64_t, 256>;

  template <typename Function>
  void then(size_t channel, Function function);
  // Of the channel as it would be after `apply`.
  Histogram histogram(size_t channel) const;

  const Planes image_;
  std::array<std::array<uint8_t, 256>, 3> tables_;
  std::array<bool, 3> is_pending_{};
};

}  // namespace feedline
