// The module feedline.vision._native, documented in _native.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <cstring>
#include <deque>

#include "gil.h"
#include "held_buffer.h"
#include "job.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace feedline {
namespace {

constexpr size_t kDraws = sizeof(Draws) / sizeof(double);
using DrawRows = nb::ndarray<const double, nb::shape<-1, kDraws>, nb::c_contig, nb::device::cpu>;
using Batch = nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>;

Framing to_framing(nb::handle framing) {
  const auto crop = nb::cast<std::optional<std::string>>(framing.attr("crop"));
  const auto ratio = nb::cast<std::array<double, 2>>(framing.attr("ratio"));
  const Size size{nb::cast<uint16_t>(framing.attr("width")), nb::cast<uint16_t>(framing.attr("height"))};
  if (size.width == 0 || size.height == 0) throw nb::value_error("the output has no pixels");
  if (!(ratio[0] > 0 && ratio[1] > 0)) throw nb::value_error("a ratio must be positive");
  const Crop kind = !crop ? Crop::kNone : *crop == "random" ? Crop::kRandom : Crop::kCenter;
  return {kind, size, nb::cast<uint16_t>(framing.attr("resize")), ratio[0], ratio[1]};
}

std::vector<Draws> to_draws(const DrawRows& rows) {
  std::vector<Draws> all(rows.shape(0));
  if (!all.empty()) std::memcpy(all.data(), rows.data(), rows.nbytes());
  for (const Draws& draws : all) {
    if (!(0 <= draws.left && draws.left < 1 && 0 <= draws.top && draws.top < 1)) {
      throw nb::value_error("a crop lies outside its image");
    }
  }
  return all;
}

Format to_format(nb::handle format) {
  const auto name = nb::cast<std::string>(format.attr("name"));
  const Dtype dtype = name == "float32"    ? Dtype::kFloat32
                      : name == "float16"  ? Dtype::kFloat16
                      : name == "bfloat16" ? Dtype::kBfloat16
                                           : Dtype::kUint8;
  using Channels = std::array<float, 3>;
  return {dtype, nb::cast<Channels>(format.attr("scale")), nb::cast<Channels>(format.attr("bias"))};
}

// Whether it is a contiguous CHW array, seen as HWC.
bool is_planar(const Py_buffer& view) {
  return view.strides[0] == view.shape[1] && view.strides[1] == 1 && view.strides[2] == view.len / 3;
}

class BoundJob {
 public:
  BoundJob(nb::iterable images, DrawRows draws, std::optional<Batch> batch, nb::handle framing, nb::handle format,
           bool exif, bool dct_scaling, int64_t max_pixels, bool avx2)
      : batch_(batch) {
    const Kernels* kernels = avx2 && avx2_kernels() ? avx2_kernels() : &portable_kernels();
    const Settings settings{to_framing(framing), to_format(format), exif, dct_scaling, max_pixels, kernels};
    std::vector<Input> inputs;
    for (nb::handle image : images) inputs.push_back(to_input(image));

    const Size size = settings.framing.size;
    const size_t bytes = inputs.size() * 3 * size.width * size.height * item_size(settings.format.dtype);
    if (draws.shape(0) != inputs.size()) throw nb::value_error("there must be a row of draws for each image");
    if (batch && (settings.framing.crop == Crop::kNone || batch->nbytes() != bytes)) {
      throw nb::value_error("the batch does not fit the images");
    }
    job_.emplace(std::move(inputs), to_draws(draws), settings, batch ? batch->data() : nullptr);
  }

  void run() {
    without_gil([&]() noexcept { job_->run(); });
  }

  nb::list failures() {
    nb::list failures;
    for (size_t index = 0; const Result& result : job_->results()) {
      if (result.outcome != Outcome::kDone) {
        failures.append(nb::make_tuple(index, result.outcome, result.error, result.size.width, result.size.height));
      }
      ++index;
    }
    return failures;
  }

  nb::ndarray<nb::numpy, uint8_t> take(size_t index) {
    Result& result = job_->results().at(index);
    if (result.pixels.empty()) throw nb::value_error("this image has no pixels to take");
    auto* pixels = new std::vector<uint8_t>(std::move(result.pixels));
    const nb::capsule owner(pixels, [](void* held) noexcept { delete static_cast<std::vector<uint8_t>*>(held); });
    const size_t height = result.size.height;
    return {pixels->data(), {3, height, pixels->size() / 3 / height}, owner};
  }

 private:
  Input to_input(nb::handle image) {
    if (nb::isinstance<nb::str>(image)) {
      const auto path = nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(image.ptr()));
      if (!path.is_valid()) throw nb::python_error();
      return std::string(path.c_str(), path.size());
    }
    if (!PyObject_CheckBuffer(image.ptr())) return Bytes{};
    const Py_buffer& view = buffers_.emplace_back(image, PyBUF_STRIDES);
    const auto* data = static_cast<const uint8_t*>(view.buf);
    const bool is_rgb = view.ndim == 3 && view.shape[2] == 3 && view.itemsize == 1 && view.len > 0;
    const bool is_contiguous = PyBuffer_IsContiguous(&view, 'C');
    if (is_rgb && (is_contiguous || is_planar(view))) {
      return Array{data, {view.shape[1], view.shape[0]}, !is_contiguous};
    }
    if (!is_contiguous) return Bytes{};
    return Bytes{data, static_cast<size_t>(view.len)};
  }

  std::optional<Batch> batch_;
  std::deque<HeldBuffer> buffers_;
  std::optional<Job> job_;
};

nb::tuple place_one(nb::handle framing, DrawRows draws, uint32_t width, uint32_t height, int orientation) {
  if (draws.shape(0) != 1 || width == 0 || height == 0) throw nb::value_error("expected one row and an image's size");
  const auto [x, y, transposed] = place(to_framing(framing), to_draws(draws)[0], {width, height}, orientation);
  const auto axis = [](const Axis& a) { return nb::make_tuple(a.begin, a.end, a.size, a.reversed); };
  return nb::make_tuple(axis(x), axis(y), transposed);
}

}  // namespace
}  // namespace feedline

NB_MODULE(_native, module) {
  using namespace feedline;
  // Daemon workers may still hold a job when the interpreter exits.
  nb::set_leak_warnings(false);

  module.attr("HAS_AVX2") = avx2_kernels() != nullptr;
  module.def("place", place_one);

  nb::enum_<Outcome>(module, "Outcome")
      .value("UNSUPPORTED", Outcome::kUnsupported)
      .value("UNREADABLE", Outcome::kUnreadable)
      .value("TRUNCATED", Outcome::kTruncated)
      .value("OVERSIZED", Outcome::kOversized)
      .value("OUT_OF_MEMORY", Outcome::kOutOfMemory);

  nb::class_<BoundJob>(module, "Job")
      .def(nb::init<nb::iterable, DrawRows, std::optional<Batch>, nb::handle, nb::handle, bool, bool, int64_t, bool>(),
           "images"_a, "draws"_a, "batch"_a.noconvert().none(), "framing"_a, "format"_a, nb::kw_only(), "exif"_a,
           "dct_scaling"_a, "max_pixels"_a, "avx2"_a)
      .def("run", &BoundJob::run)
      .def("failures", &BoundJob::failures)
      .def("take", &BoundJob::take);
}
