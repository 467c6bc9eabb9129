#include "tables.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace feedline {

template <typename Function>
void Tables::then(size_t channel, Function function) {
  if (!is_pending_[channel]) std::iota(tables_[channel].begin(), tables_[channel].end(), 0);
  is_pending_[channel] = true;
  for (uint8_t& value : tables_[channel]) value = std::clamp<int64_t>(function(value), 0, 255);
}

Tables::Histogram Tables::histogram(size_t channel) const {
  // Neighbours are often equal, and a count that was just raised cannot be raised again at once.
  constexpr size_t kApart = 4;
  Histogram parts[kApart] = {}, all = {};
  const uint8_t* values = image_.plane(channel);
  const size_t count = image_.area();
  size_t i = 0;
  for (; i + kApart <= count; i += kApart) {
    for (size_t k = 0; k < kApart; ++k) ++parts[k][values[i + k]];
  }
  for (; i < count; ++i) ++parts[0][values[i]];
  for (size_t value = 0; value < 256; ++value) {
    for (const Histogram& part : parts) all[is_pending_[channel] ? tables_[channel][value] : value] += part[value];
  }
  return all;
}

void Tables::posterize(int bits) {
  for (size_t channel = 0; channel < 3; ++channel) then(channel, [=](int value) { return value & 0xFF00 >> bits; });
}

void Tables::solarize(double threshold) {
  for (size_t channel = 0; channel < 3; ++channel) {
    then(channel, [=](int value) { return value < threshold ? value : 255 - value; });
  }
}

void Tables::solarize_add(int amount) {
  for (size_t channel = 0; channel < 3; ++channel) {
    then(channel, [=](int value) { return value < 128 ? value + amount : value; });
  }
}

void Tables::autocontrast() {
  for (size_t channel = 0; channel < 3; ++channel) {
    const Histogram counts = histogram(channel);
    int darkest = 0, lightest = 255;
    while (!counts[darkest]) ++darkest;
    while (!counts[lightest]) --lightest;
    if (darkest == lightest) continue;
    const double scale = 255.0 / (lightest - darkest);
    then(channel, [=](int value) { return static_cast<int>(value * scale - darkest * scale); });
  }
}

void Tables::equalize() {
  for (size_t channel = 0; channel < 3; ++channel) {
    Histogram counts = histogram(channel);
    const uint64_t lightest = *std::find_if(counts.rbegin(), counts.rend(), [](uint64_t count) { return count > 0; });
    const uint64_t step = (image_.area() - lightest) / 255;
    if (step == 0) continue;
    std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), step / 2);
    then(channel, [&](int value) { return counts[value] / step; });
  }
}

void Tables::apply() {
  for (size_t channel = 0; channel < 3; ++channel) {
    if (!is_pending_[channel]) continue;
    const std::array<uint8_t, 256> table = tables_[channel];
    uint8_t *values = image_.plane(channel), *end = values + image_.area();
    for (; end - values >= 4; values += 4) {  // By words: compilers vectorise the plain loop, and make it slower.
      uint32_t word, mapped = 0;
      std::memcpy(&word, values, 4);
      for (int shift = 0; shift < 32; shift += 8) mapped |= uint32_t{table[word >> shift & 255]} << shift;
      std::memcpy(values, &mapped, 4);
    }
    for (; values < end; ++values) *values = table[*values];
  }
  is_pending_ = {};
}

}  // namespace feedline
