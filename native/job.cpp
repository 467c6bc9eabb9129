#include "job.h"

#include <algorithm>
#include <system_error>

#include "clones.h"
#include "file.h"
#include "jpeg.h"

namespace feedline {
namespace {

// As MAX_SCANS in feedline/vision/_jpeg.py, which refuses the file once it is left to Pillow.
constexpr size_t kMaxScans = 100;

thread_local Buffer file_buffer, pixel_buffer;

// Only powers of two: libjpeg-turbo has no SIMD for its other scales, which are slower than the full size.
int shrink_factor(const Placement& placement) {
  const auto suffices = [](const Axis& axis, int factor) { return axis.end - axis.begin >= axis.size * factor; };
  int factor = 8;
  while (factor > 1 && !(suffices(placement.x, factor) && suffices(placement.y, factor))) factor /= 2;
  return factor;
}

FEEDLINE_ALSO_FOR_AVX2
void interleave(const uint8_t* __restrict red, size_t plane, size_t count, uint8_t* __restrict out) {
  for (size_t i = 0; i < count; ++i) {
    out[3 * i] = red[i], out[3 * i + 1] = red[plane + i], out[3 * i + 2] = red[2 * plane + i];
  }
}

Pixels part_of(Array array, Box box) {
  if (!array.is_planar) return Pixels{array.rgb, 3 * static_cast<size_t>(array.size.width)}.from(box.left, box.top);
  const size_t width = box.right - box.left, plane = array.size.width * array.size.height;
  uint8_t* out = pixel_buffer.reserve(3 * width * (box.bottom - box.top));
  for (size_t row = box.top; row < box.bottom; ++row) {
    interleave(array.rgb + row * array.size.width + box.left, plane, width, out + 3 * width * (row - box.top));
  }
  return {out, 3 * width};
}

}  // namespace

// One view of one record.
struct Job::Target {
  size_t record, view;
  Placement placement;
  int shrink;  // the most that all of the record's views allow
};

Job::Job(std::vector<Image> images, std::vector<Outputs> outputs, const Settings& settings)
    : images_(std::move(images)), outputs_(std::move(outputs)), settings_(settings), results_(images_.size()) {
  for (const Outputs& each : outputs_) loose_.emplace_back(each.batch ? 0 : each.draws.size());
}

void Job::run() noexcept {
  for (size_t image; (image = next_.fetch_add(1, std::memory_order_relaxed)) < images_.size();) {
    finish(image, images_[image].input);
  }
}

void Job::finish(size_t image, const Input& input) noexcept {
  Result& result = results_[image];
  try {
    result.outcome = decode(image, input);
  } catch (const Jpeg::Unsupported&) {
    result.outcome = Outcome::kUnsupported;
  } catch (const std::system_error& error) {
    result.error = error.code().value();
    result.outcome = Outcome::kUnreadable;
  } catch (const std::bad_alloc&) {
    result.outcome = Outcome::kOutOfMemory;
  }
  file_buffer.trim();
  pixel_buffer.trim();
}

Outcome Job::decode(size_t image, const Input& input) {
  if (const auto* array = std::get_if<Array>(&input)) return resize_array(image, *array);
  const auto* path = std::get_if<std::string>(&input);
  const Bytes data = path ? read_file(*path, file_buffer) : std::get<Bytes>(input);
  const bool is_jpeg = data.size() > 2 && data[0] == 0xFF && data[1] == 0xD8;
  if (!is_jpeg || data.size() > kMaxBytes) return Outcome::kUnsupported;
  try {
    // The portable kernels go with libjpeg's own entropy decoder, so that comparing the two checks both.
    return decode_jpeg(image, data, settings_.kernels != &portable_kernels() || !avx2_kernels());
  } catch (const Jpeg::Irregular&) {
    return decode_jpeg(image, data, false);
  }
}

Outcome Job::decode_jpeg(size_t image, Bytes data, bool quick) {
  std::optional<Jpeg> jpeg(data);
  std::optional<Targets> targets = place_all(image, jpeg->size(), settings_.exif ? jpeg->orientation() : 1);
  if (!targets) return Outcome::kOversized;
  const size_t scans = jpeg->count_scans();
  if (scans == 0) return Outcome::kTruncated;
  if (scans > kMaxScans) return Outcome::kUnsupported;

  // One decode for each scale that a record asks for: its pixels must not depend on which others are in its task.
  std::ranges::sort(*targets, {}, &Target::shrink);
  for (auto first = targets->begin(), last = first; first != targets->end(); first = last) {
    last = std::find_if(first, targets->end(), [&](const Target& each) { return each.shrink != first->shrink; });
    if (first != targets->begin()) jpeg.emplace(data);
    write({first, last}, first->shrink, jpeg->shrink(first->shrink),
          [&](Box box) { return jpeg->decode(box.left, box.right, box.top, box.bottom, quick, pixel_buffer); });
  }
  return Outcome::kDone;
}

Outcome Job::resize_array(size_t image, Array array) {
  const std::optional<Targets> targets = place_all(image, array.size, array.orientation);
  if (targets) write(*targets, 1, array.size, [&](Box box) { return part_of(array, box); });
  return targets ? Outcome::kDone : Outcome::kOversized;
}

// Nothing if the image is too large. A sliver that keeps its aspect can grow to any size, so an output with no crop has
// the limit too.
std::optional<Job::Targets> Job::place_all(size_t image, Size stored, int orientation) {
  Result& result = results_[image];
  const auto is_over = [&](Size size) { return size.width > settings_.max_pixels / size.height; };
  result.size = stored, result.orientation = orientation;
  if (is_over(stored)) return std::nullopt;
  Targets targets;
  for (const size_t record : images_[image].records) {
    int shrink = settings_.dct_scaling ? 8 : 1;
    for (size_t view = 0; view < outputs_.size(); ++view) {
      const Framing& framing = outputs_[view].view.framing;
      const Placement placement = place(framing, outputs_[view].draws[record], stored, orientation);
      if (framing.crop == Crop::kNone && is_over(placement.output())) {
        result.size = placement.output();
        return std::nullopt;
      }
      shrink = std::min(shrink, shrink_factor(placement));
      targets.push_back({record, view, placement, 1});
    }
    for (Target& target : std::span(targets).last(outputs_.size())) target.shrink = shrink;
  }
  return targets;
}

// `read` gives the pixels of a box, and is called once.
template <typename Read>
void Job::write(std::span<const Target> targets, int shrink, Size decoded, Read read) {
  std::vector<Cut> cuts;
  Box all{static_cast<size_t>(decoded.width), static_cast<size_t>(decoded.height), 0, 0};
  for (const Target& target : targets) {
    const Cut& cut = cuts.emplace_back(outputs_[target.view].view, target.placement, shrink, decoded);
    all = {std::min(all.left, cut.x.begin), std::min(all.top, cut.y.begin), std::max(all.right, cut.x.end),
           std::max(all.bottom, cut.y.end)};
  }
  const Pixels pixels = read(all);

  for (size_t i = 0; i < targets.size(); ++i) {
    const auto& [record, view, placement, _] = targets[i];
    const Outputs& outputs = outputs_[view];
    const Size size = outputs.view.output(placement);
    const size_t bytes = 3 * size.width * size.height * item_size(outputs.view.format.dtype);
    if (!outputs.batch) loose_[view][record] = {size, std::vector<uint8_t>(bytes)};
    const size_t steps = outputs.steps.size() / outputs.draws.size();
    render(outputs.view, cuts[i], pixels.from(cuts[i].x.begin - all.left, cuts[i].y.begin - all.top),
           std::span(outputs.steps).subspan(record * steps, steps), *settings_.kernels,
           outputs.batch ? outputs.batch + record * bytes : loose_[view][record].pixels.data());
  }
}

}  // namespace feedline
