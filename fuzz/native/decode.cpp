// The fuzz target. An input is an image and then kTailBytes of arguments, so a seed is also a sound JPEG.
// What does not start as a JPEG is taken as an array of pixels.
#include <algorithm>
#include <cmath>
#include <optional>

#include "exif.h"
#include "harness.h"
#include "job.h"
#include "jpeg.h"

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

struct Arguments {
  explicit Arguments(Tail& tail) {
    Framing& framing = settings.framing;
    const int longest = tail.below(4) ? 24 : 256;
    framing.crop = static_cast<Crop>(tail.below(3));
    framing.size = {1 + tail.below(longest), 1 + tail.below(longest)};
    framing.resize = framing.crop == Crop::kCenter ? tail.below(256) : 0;
    framing.min_ratio = std::exp2(tail.below(41) - 20);
    framing.max_ratio = framing.min_ratio * (1 + tail.below(4));

    const float scale = tail.any_float(), bias = tail.any_float();
    settings.format = {static_cast<Dtype>(tail.below(4)), {scale, scale / 3, 1 / 255.0f}, {bias, 0, -bias}};
    settings.exif = tail.below(4);
    settings.dct_scaling = tail.below(4);
    settings.max_pixels = kMaxPixels;

    draws = {static_cast<double>(tail.below(2)), tail.share(), tail.share(), {}};
    draws.attempts[tail.below(10)] = {2 * std::pow(tail.share(), 3), 2 * std::pow(tail.share(), 3)};
  }

  Settings settings;
  Draws draws;
};

// The batch starts as `filler`, so two runs differ wherever a byte is left unwritten.
Result run(Input input, Arguments arguments, const Kernels& kernels, uint8_t filler) {
  Settings& settings = arguments.settings;
  settings.kernels = &kernels;
  const auto [width, height] = settings.framing.size;
  const bool has_batch = settings.framing.crop != Crop::kNone;
  Owned batch(has_batch ? 3 * width * height * item_size(settings.format.dtype) : 0, filler);
  Job job({std::move(input)}, {arguments.draws}, settings, has_batch ? batch.data() : nullptr);
  job.run();
  Result result = std::move(job.results()[0]);
  if (has_batch && result.outcome == Outcome::kDone) result.pixels = std::move(batch);
  return result;
}

// Returns whether the image was decoded.
bool compare_back_ends(Input fast, Input portable, const Arguments& arguments) {
  const Result a = run(std::move(fast), arguments, avx2_kernels() ? *avx2_kernels() : portable_kernels(), 0x00);
  const Result b = run(std::move(portable), arguments, portable_kernels(), 0xFF);
  check(a.outcome == b.outcome, "the back ends give the same verdict");
  check(a.pixels == b.pixels, "the back ends give the same bits");
  return a.outcome == Outcome::kDone;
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
  const Array a{interleaved.data(), size, false}, b{planar.data(), size, true};
  tail.below(2) ? compare_back_ends(a, b, arguments) : compare_back_ends(b, a, arguments);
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
