// One task's images, which any number of threads decode together.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "buffer.h"
#include "view.h"

namespace feedline {

struct Array {
  const uint8_t* rgb;
  Size size;
  bool is_planar;  // one channel after another, as `Decode` itself gives them
  int orientation = 1;
};

// A path, an encoded image, or decoded pixels.
using Input = std::variant<std::string, Bytes, Array>;

// An image, and the records that show it. They share its decode, and get the pixels that each would get alone.
struct Image {
  Input input;
  std::vector<size_t> records;
};

// A view of every record of a task.
struct Outputs {
  View view;
  std::vector<Draws> draws;  // one for each record
  std::vector<Step> steps;   // as many for each record
  uint8_t* batch;            // record i is item i; null where the view has no crop, and so no one shape
};

struct Settings {
  bool exif, dct_scaling;
  int64_t max_pixels;
  const Kernels* kernels;
};

enum class Outcome { kDone, kUnsupported, kUnreadable, kTruncated, kOversized, kOutOfMemory };

// Of one image.
struct Result {
  Outcome outcome = Outcome::kUnsupported;
  int error = 0;  // errno, if unreadable
  Size size{};    // as stored; or, if oversized, of what is too large
  int orientation = 1;
};

// An output that is in no batch.
struct Loose {
  Size size{};
  std::vector<uint8_t> pixels;
};

class Job {
 public:
  // All that is pointed to must outlive the job, and no record may belong to two images.
  Job(std::vector<Image> images, std::vector<Outputs> outputs, const Settings& settings);

  // Decodes images until none is left. Safe to call from many threads at once.
  void run() noexcept;

  // Makes an image's outputs from pixels that were decoded elsewhere. Threads may call it for different images.
  void finish(size_t image, const Input& input) noexcept;

  // These are complete once every call of `run` and `finish` has returned.
  const std::vector<Result>& results() const { return results_; }
  Loose& loose(size_t view, size_t record) { return loose_.at(view).at(record); }

 private:
  struct Target;
  using Targets = std::vector<Target>;

  Outcome decode(size_t image, const Input& input);
  Outcome decode_jpeg(size_t image, Bytes data, bool quick);
  Outcome resize_array(size_t image, Array array);
  std::optional<Targets> place_all(size_t image, Size stored, int orientation);
  template <typename Read>
  void write(std::span<const Target> targets, int shrink, Size decoded, Read read);

  const std::vector<Image> images_;
  const std::vector<Outputs> outputs_;
  const Settings settings_;
  std::vector<Result> results_;
  std::vector<std::vector<Loose>> loose_;
  std::atomic<size_t> next_ = 0;
};

}  // namespace feedline
