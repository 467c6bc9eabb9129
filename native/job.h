// One task's images, which any number of threads decode together.
#pragma once

#include <atomic>
#include <string>
#include <variant>
#include <vector>

#include "buffer.h"
#include "geometry.h"
#include "resize.h"

namespace feedline {

struct Array {
  const uint8_t* rgb;
  Size size;
  bool is_planar;  // one channel after another, as `Decode` itself gives them
};

// A path, an encoded image, or decoded pixels.
using Input = std::variant<std::string, Bytes, Array>;

struct Settings {
  Framing framing;
  Format format;
  bool exif, dct_scaling;
  int64_t max_pixels;
  const Kernels* kernels;
};

enum class Outcome { kDone, kUnsupported, kUnreadable, kTruncated, kOversized, kOutOfMemory };

struct Result {
  Outcome outcome = Outcome::kUnsupported;
  int error = 0;                // errno, if unreadable
  Size size{};                  // of the output; or, if oversized, of what is too large
  std::vector<uint8_t> pixels;  // only in a job with no batch
};

class Job {
 public:
  // Image i goes to item i of `batch`, or with no batch to its result. Without a crop there can be no batch.
  // All that is pointed to must outlive the job.
  Job(std::vector<Input> inputs, std::vector<Draws> draws, const Settings& settings, uint8_t* batch);

  // Decodes images until none is left. Safe to call from many threads at once.
  void run() noexcept;

  // Complete once every call of `run` has returned.
  std::vector<Result>& results() { return results_; }

 private:
  Outcome decode(size_t index);
  Outcome decode_jpeg(size_t index, Bytes data, bool quick);
  Outcome resize_array(size_t index, Array array);
  bool fits(size_t index, Size source, Size output);
  void write(size_t index, Pixels source, const Filter& x, const Filter& y, bool transposed);

  const std::vector<Input> inputs_;
  const std::vector<Draws> draws_;
  const Settings settings_;
  uint8_t* const batch_;
  std::vector<Result> results_;
  std::atomic<size_t> next_ = 0;
};

}  // namespace feedline
