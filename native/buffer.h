// Memory that one thread uses again for image after image.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace feedline {

using Bytes = std::span<const uint8_t>;

// Unlike a vector it never clears or copies, so a steady stream of images costs no page faults and no memset.
class Buffer {
 public:
  // At least `size` bytes of any content, valid until the next call.
  uint8_t* reserve(size_t size) {
    if (size > capacity_) {
      *this = {};
      data_.reset(new uint8_t[size]);
      capacity_ = size;
    }
    return data_.get();
  }

  // One giant image should not cost its memory for the rest of the run.
  void trim() {
    if (capacity_ > kKeptBytes) *this = {};
  }

 private:
#ifdef FEEDLINE_FUZZING  // Room left from an earlier image would hide an overrun from the sanitizers.
  static constexpr size_t kKeptBytes = 0;
#else
  static constexpr size_t kKeptBytes = 64 << 20;
#endif

  std::unique_ptr<uint8_t[]> data_;
  size_t capacity_ = 0;
};

}  // namespace feedline
