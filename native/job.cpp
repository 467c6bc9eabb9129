#include "job.h"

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

Axis shrunk(Axis axis, int factor) { return {axis.begin / factor, axis.end / factor, axis.size, axis.reversed}; }

FEEDLINE_ALSO_FOR_AVX2
void interleave(const uint8_t* __restrict red, size_t plane, size_t count, uint8_t* __restrict out) {
  for (size_t i = 0; i < count; ++i) {
    out[3 * i] = red[i], out[3 * i + 1] = red[plane + i], out[3 * i + 2] = red[2 * plane + i];
  }
}

// The part of a planar image that the filters read.
Pixels interleaved(Array array, const Filter& x, const Filter& y) {
  const size_t width = x.end - x.begin, plane = array.size.width * array.size.height;
  uint8_t* out = pixel_buffer.reserve(3 * width * (y.end - y.begin));
  for (size_t row = y.begin; row < y.end; ++row) {
    interleave(array.rgb + row * array.size.width + x.begin, plane, width, out + 3 * width * (row - y.begin));
  }
  return {out, 3 * width};
}

}  // namespace

Job::Job(std::vector<Input> inputs, std::vector<Draws> draws, const Settings& settings, uint8_t* batch)
    : inputs_(std::move(inputs)),
      draws_(std::move(draws)),
      settings_(settings),
      batch_(batch),
      results_(inputs_.size()) {}

void Job::run() noexcept {
  for (size_t index; (index = next_.fetch_add(1, std::memory_order_relaxed)) < inputs_.size();) {
    Result& result = results_[index];
    try {
      result.outcome = decode(index);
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
}

Outcome Job::decode(size_t index) {
  const Input& input = inputs_[index];
  if (const auto* array = std::get_if<Array>(&input)) return resize_array(index, *array);
  const auto* path = std::get_if<std::string>(&input);
  const Bytes data = path ? read_file(*path, file_buffer) : std::get<Bytes>(input);
  const bool is_jpeg = data.size() > 2 && data[0] == 0xFF && data[1] == 0xD8;
  if (!is_jpeg || data.size() > kMaxBytes) return Outcome::kUnsupported;
  try {
    // The portable kernels go with libjpeg's own entropy decoder, so that comparing the two checks both.
    return decode_jpeg(index, data, settings_.kernels != &portable_kernels() || !avx2_kernels());
  } catch (const Jpeg::Irregular&) {
    return decode_jpeg(index, data, false);
  }
}

Outcome Job::decode_jpeg(size_t index, Bytes data, bool quick) {
  Jpeg jpeg(data);
  const Placement placement =
      place(settings_.framing, draws_[index], jpeg.size(), settings_.exif ? jpeg.orientation() : 1);
  if (!fits(index, jpeg.size(), placement.output())) return Outcome::kOversized;
  const size_t scans = jpeg.count_scans();
  if (scans == 0) return Outcome::kTruncated;
  if (scans > kMaxScans) return Outcome::kUnsupported;

  const int factor = settings_.dct_scaling ? shrink_factor(placement) : 1;
  const Size size = jpeg.shrink(factor);
  const Filter x(shrunk(placement.x, factor), size.width), y(shrunk(placement.y, factor), size.height);
  write(index, jpeg.decode(x.begin, x.end, y.begin, y.end, quick, pixel_buffer), x, y, placement.transposed);
  return Outcome::kDone;
}

Outcome Job::resize_array(size_t index, Array array) {
  const Placement placement = place(settings_.framing, draws_[index], array.size, 1);
  if (!fits(index, array.size, placement.output())) return Outcome::kOversized;
  const Filter x(placement.x, array.size.width), y(placement.y, array.size.height);
  const size_t stride = 3 * array.size.width;
  const Pixels in_place{array.rgb + y.begin * stride + 3 * x.begin, stride};
  write(index, array.is_planar ? interleaved(array, x, y) : in_place, x, y, false);
  return Outcome::kDone;
}

// A sliver that keeps its aspect can grow to any size, so an output with no crop has the limit too.
bool Job::fits(size_t index, Size source, Size output) {
  const auto over = [&](Size size) { return size.width > settings_.max_pixels / size.height; };
  results_[index].size = over(source) ? source : output;
  return !over(source) && !(settings_.framing.crop == Crop::kNone && over(output));
}

void Job::write(size_t index, Pixels source, const Filter& x, const Filter& y, bool transposed) {
  const size_t bytes = 3 * x.size * y.size * item_size(settings_.format.dtype);
  if (!batch_) results_[index].pixels.resize(bytes);
  uint8_t* out = batch_ ? batch_ + index * bytes : results_[index].pixels.data();
  resize(source, x, y, transposed, settings_.format, *settings_.kernels, out);
}

}  // namespace feedline
