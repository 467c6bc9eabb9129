#include "exif.h"

namespace feedline {

int exif_orientation(Bytes tiff) {
  constexpr uint64_t kOrientationTag = 0x0112, kLongType = 4, kEntryBytes = 12;
  if (tiff.size() < 8 || tiff[0] != tiff[1] || (tiff[0] != 'I' && tiff[0] != 'M')) return 1;
  const bool big_endian = tiff[0] == 'M';
  const auto number = [&](uint64_t at, int bytes) {
    uint64_t value = 0;
    if (at + bytes > tiff.size()) return value;
    for (int i = 0; i < bytes; ++i) value = value << 8 | tiff[at + (big_endian ? i : bytes - 1 - i)];
    return value;
  };

  const uint64_t directory = number(4, 4);
  uint64_t entry = directory + 2;
  for (uint64_t left = number(directory, 2); left > 0 && entry + kEntryBytes <= tiff.size(); --left) {
    if (number(entry, 2) == kOrientationTag) {
      const uint64_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
      return 1 <= value && value <= 8 ? static_cast<int>(value) : 1;
    }
    entry += kEntryBytes;
  }
  return 1;
}

}  // namespace feedline
