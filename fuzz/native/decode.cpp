// The fuzz target. An input is an image and then kTailBytes of arguments, so a seed is also a sound JPEG.
// What does not start as a JPEG is taken as an array of pixels.
#include <algorithm>
#include <cmath>
#include <optional>

#include "exif.h"
#include "harness.h"
#include "job.h"
#include "jpeg.h"
#include "mix.h"
#include "random_steps.h"

namespace feedline {
namespace {

constexpr int64_t kMaxPixels = 1 << 17;  // Larger images are slower, and reach no other code.

using Owned = std::vector<uint8_t>;

// With the wrong libjpeg every input is refused, and such a run would otherwise look like a clean one.
struct Tally {
  ~Tally() { std::printf("Compared the pixels of %zu JPEGs.\n", compared); }
  size_t compared = 0;
} tally;

class Tail {
 public:
  explicit Tail(Bytes bytes) : bytes_(bytes) {}

  int below(int limit) {
    check(at_ < bytes_.size(), "the tail holds every argument");
    return bytes_[at_++] % limit;
  }
  double share() { return below(256) / 256.0; }
  // From far below float16's smallest number to above its largest.
  float any_float() {
    const int mantissa = below(256) - 128;
    return std::ldexp(mantissa / 127.0f, below(52) - 34);
  }

 private:
  Bytes bytes_;
  size_t at_ = 0;
};

// Both views of both records of one image.
constexpr size_t kViews = 2, kRecords = 2;

Outputs any_outputs(Tail& tail) {
  Outputs outputs{};
  Framing& framing = outputs.view.framing;
  const int longest = tail.below(8) ? 24 : 256;
  framing.crop = static_cast<Crop>(tail.below(5));
  framing.size = {1 + tail.below(longest), 1 + tail.below(longest)};
  framing.resize = framing.crop == Crop::kCenter || framing.crop == Crop::kStretch ? tail.below(256) : 0;
  framing.min_ratio = std::exp2(tail.below(41) - 20);
  framing.max_ratio = framing.min_ratio * (1 + tail.below(4));
  framing.floor_center = tail.below(2);

  const float scale = tail.any_float(), bias = tail.any_float();
  outputs.view.interpolation = static_cast<Interpolation>(tail.below(4));
  outputs.view.format = {static_cast<Dtype>(tail.below(4)), {scale, scale / 3, 1 / 255.0f}, {bias, 0, -bias}};
  outputs.view.statistics = {{bias, 124, scale}, {scale, 58, bias}};

  for (size_t record = 0; record < kRecords; ++record) {
    Draws& draws =
        outputs.draws.emplace_back(Draws{static_cast<double>(tail.below(2)), tail.share(), tail.share(), {}});
    draws.attempts[tail.below(10)] = {2 * std::pow(tail.share(), 3), 2 * std::pow(tail.share(), 3)};
  }
  const size_t steps = tail.below(4);
  const int high = tail.below(256);
  outputs.steps = random_steps(kRecords * steps, high << 8 | tail.below(256));
  return outputs;
}

struct Arguments {
  explicit Arguments(Tail& tail) : settings{tail.below(4) > 0, tail.below(4) > 0, kMaxPixels, nullptr} {
    for (size_t view = 0; view < kViews; ++view) outputs.push_back(any_outputs(tail));
  }

  Settings settings;
  std::vector<Outputs> outputs;
};

struct Made {
  Outcome outcome;
  std::vector<Owned> pixels;
};

// Each batch starts as `filler`, so two runs differ wherever a byte is left unwritten.
Made run(const Input& input, Arguments arguments, const Kernels& kernels, bool shares_decode, uint8_t filler) {
  arguments.settings.kernels = &kernels;
  std::vector<Owned> pixels;
  for (Outputs& outputs : arguments.outputs) {
    const Framing& framing = outputs.view.framing;
    const size_t bytes = kRecords * 3 * framing.size.width * framing.size.height * item_size(outputs.view.format.dtype);
    outputs.batch = framing.crop == Crop::kNone ? nullptr : pixels.emplace_back(bytes, filler).data();
  }
  const std::vector<Image> shared{{input, {0, 1}}}, apart{{input, {0}}, {input, {1}}};
  Job job(shares_decode ? shared : apart, arguments.outputs, arguments.settings);
  job.run();
  const Outcome outcome = job.results()[0].outcome;
  check(outcome == job.results().back().outcome, "a verdict does not depend on the draws");
  if (outcome != Outcome::kDone) return {outcome, {}};
  for (size_t view = 0; view < kViews; ++view) {
    for (size_t record = 0; record < kRecords && !arguments.outputs[view].batch; ++record) {
      pixels.push_back(std::move(job.loose(view, record).pixels));
    }
  }
  return {outcome, std::move(pixels)};
}

const Kernels& fastest_kernels() { return avx2_kernels() ? *avx2_kernels() : portable_kernels(); }

// Returns whether the image was decoded.
bool compare_back_ends(const Input& fast, const Input& portable, const Arguments& arguments) {
  const Made a = run(fast, arguments, fastest_kernels(), true, 0x00);
  const Made b = run(portable, arguments, portable_kernels(), false, 0xFF);
  check(a.outcome == b.outcome, "the back ends give the same verdict");
  check(a.pixels == b.pixels, "the back ends give the same bits, whether or not records share a decode");
  return a.outcome == Outcome::kDone;
}

void compare_mixes(const Owned& own, const Owned& partner, Size size, const Format& format, Tail& tail) {
  Mixing mixing{tail.below(256) + tail.below(2), {}};
  Box& box = mixing.box;
  box.right = tail.share() * (size.width + 1), box.left = tail.share() * (box.right + 1);
  box.bottom = tail.share() * (size.height + 1), box.top = tail.share() * (box.bottom + 1);
  Owned a(own.size() * item_size(format.dtype), 0x00), b(a.size(), 0xFF);
  mix(own.data(), partner.data(), size, mixing, format, fastest_kernels(), a.data());
  mix(own.data(), partner.data(), size, mixing, format, portable_kernels(), b.data());
  check(a == b, "the back ends mix to the same bits");
}

struct Region {
  size_t left, right, top, bottom;
};

// Rows of `region`, out of a decode of `decoded`. Nothing if our Huffman decoder gives up.
std::optional<Owned> pixels_of(Bytes data, int factor, Region decoded, Region region, bool quick) try {
  Jpeg jpeg(data);
  jpeg.shrink(factor);
  Buffer buffer;
  const Pixels pixels = jpeg.decode(decoded.left, decoded.right, decoded.top, decoded.bottom, quick, buffer);
  Owned rows;
  for (size_t row = region.top; row < region.bottom; ++row) {
    const uint8_t* first = pixels.data + (row - decoded.top) * pixels.stride + 3 * (region.left - decoded.left);
    rows.insert(rows.end(), first, first + 3 * (region.right - region.left));
  }
  return rows;
} catch (const Jpeg::Irregular&) {
  return std::nullopt;
}

// Before the resize, which could round a wrong pixel away. An exception here means that a verdict depends on the crop.
void compare_with_whole_image(Bytes data, Tail& tail) {
  const int factor = 1 << tail.below(4);
  const Size size = Jpeg(data).shrink(factor);
  const Region whole{0, static_cast<size_t>(size.width), 0, static_cast<size_t>(size.height)};
  Region crop;
  crop.left = tail.share() * whole.right, crop.right = crop.left + 1 + tail.share() * (whole.right - crop.left);
  crop.top = tail.share() * whole.bottom, crop.bottom = crop.top + 1 + tail.share() * (whole.bottom - crop.top);

  const auto libjpegs = pixels_of(data, factor, crop, crop, false), ours = pixels_of(data, factor, crop, crop, true);
  tally.compared += ours.has_value();
  check(!ours || ours == libjpegs, "our Huffman decoder gives libjpeg's pixels");
  check(libjpegs == pixels_of(data, factor, whole, crop, false), "a crop decoded alone is that of the whole image");
}

void compare_layouts(Bytes data, const Arguments& arguments, Tail& tail) {
  const int64_t area = data.size() / 3, side = std::min<int64_t>(area, 1 + tail.below(256));
  if (area == 0) return;
  const Size size = tail.below(2) ? Size{side, area / side} : Size{area / side, side};
  const size_t plane = size.width * size.height;
  const Owned interleaved(data.begin(), data.begin() + 3 * plane);
  Owned planar(3 * plane);
  for (size_t i = 0; i < planar.size(); ++i) planar[i % 3 * plane + i / 3] = interleaved[i];
  const int orientation = 1 + tail.below(8);
  const Array a{interleaved.data(), size, false, orientation}, b{planar.data(), size, true, orientation};
  tail.below(2) ? compare_back_ends(a, b, arguments) : compare_back_ends(b, a, arguments);
  compare_mixes(interleaved, planar, size, arguments.outputs[0].view.format, tail);
}

}  // namespace
}  // namespace feedline

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedline;
  if (size < kTailBytes) return 0;
  const Owned image(data, data + size - kTailBytes);  // A copy, so that reading into the tail is an overrun.
  Tail tail({data + image.size(), kTailBytes});
  const Arguments arguments(tail);

  if (compare_back_ends(Bytes(image), Bytes(image), arguments)) compare_with_whole_image(image, tail);
  if (image.size() < 2 || image[0] != 0xFF || image[1] != 0xD8) {
    compare_layouts(image, arguments, tail);
    const int orientation = exif_orientation(image);  // Inside a JPEG, an overrun would land in the rest of the file.
    check(1 <= orientation && orientation <= 8, "an orientation is from 1 to 8");
  }
  return 0;
}
