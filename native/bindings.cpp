// The module feedline.vision._native, documented in _native.pyi.
#include <nanobind/stl/vector.h>

#include <deque>

#include "arguments.h"
#include "gil.h"
#include "held_buffer.h"

using namespace nanobind::literals;

namespace feedline {
namespace {

// Whether it is a contiguous CHW array, seen as HWC.
bool is_planar(const Py_buffer& view) {
  return view.strides[0] == view.shape[1] && view.strides[1] == 1 && view.strides[2] == view.len / 3;
}

// What the input points to stays valid while `held` lives.
Input to_input(nb::handle image, std::deque<HeldBuffer>& held) {
  if (nb::isinstance<nb::str>(image)) {
    const auto path = nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(image.ptr()));
    if (!path.is_valid()) throw nb::python_error();
    return std::string(path.c_str(), path.size());
  }
  if (!PyObject_CheckBuffer(image.ptr())) return Bytes{};
  const Py_buffer& view = held.emplace_back(image, PyBUF_STRIDES);
  const auto* data = static_cast<const uint8_t*>(view.buf);
  const bool is_rgb = view.ndim == 3 && view.shape[2] == 3 && view.itemsize == 1 && view.len > 0;
  const bool is_contiguous = PyBuffer_IsContiguous(&view, 'C');
  if (is_rgb && (is_contiguous || is_planar(view))) return Array{data, {view.shape[1], view.shape[0]}, !is_contiguous};
  if (!is_contiguous) return Bytes{};
  return Bytes{data, static_cast<size_t>(view.len)};
}

class BoundJob {
 public:
  BoundJob(nb::iterable inputs, const std::vector<size_t>& image_of, nb::iterable views, bool exif, bool dct_scaling,
           int64_t max_pixels, bool avx2) {
    std::vector<Image> images;
    for (nb::handle input : inputs) images.push_back({to_input(input, buffers_), {}});
    for (size_t record = 0; record < image_of.size(); ++record) images.at(image_of[record]).records.push_back(record);
    for (const Image& image : images) require(!image.records.empty(), "an image belongs to no record");

    std::vector<Outputs> outputs;
    for (nb::handle each : views) {
      const auto& batch = batches_.emplace_back(nb::cast<std::optional<Batch>>(each[3], false));
      outputs.push_back(
          to_outputs(each[0], nb::cast<DrawRows>(each[1]), nb::cast<StepRows>(each[2]), batch, image_of.size()));
    }
    require(!outputs.empty(), "there must be a view");
    job_.emplace(std::move(images), std::move(outputs), Settings{exif, dct_scaling, max_pixels, &to_kernels(avx2)});
  }

  void run() {
    without_gil([&]() noexcept { job_->run(); });
  }

  void finish(size_t image, nb::handle pixels, int orientation) {
    std::deque<HeldBuffer> held;
    Input input = to_input(pixels, held);
    require(image < job_->results().size() && std::holds_alternative<Array>(input), "expected an image's RGB pixels");
    std::get<Array>(input).orientation = orientation;
    without_gil([&]() noexcept { job_->finish(image, input); });
  }

  nb::list failures() {
    nb::list failures;
    for (size_t image = 0; const Result& result : job_->results()) {
      if (result.outcome != Outcome::kDone) {
        failures.append(nb::make_tuple(image, result.outcome, result.error, result.size.width, result.size.height));
      }
      ++image;
    }
    return failures;
  }

  nb::tuple stored(size_t image) {
    const Result& result = job_->results().at(image);
    return nb::make_tuple(result.size.width, result.size.height, result.orientation);
  }

  nb::ndarray<nb::numpy, uint8_t> take(size_t view, size_t record) {
    Loose& loose = job_->loose(view, record);
    require(!loose.pixels.empty(), "this record has no pixels to take");
    auto* pixels = new std::vector<uint8_t>(std::move(loose.pixels));
    const nb::capsule owner(pixels, [](void* held) noexcept { delete static_cast<std::vector<uint8_t>*>(held); });
    const size_t height = loose.size.height;
    return {pixels->data(), {3, height, pixels->size() / 3 / height}, owner};
  }

 private:
  std::vector<std::optional<Batch>> batches_;
  std::deque<HeldBuffer> buffers_;
  std::optional<Job> job_;
};

void mix_all(Shaped<const uint8_t, -1, 3, -1, -1> images, Shaped<const int64_t, -1, 6> mixings, nb::handle to,
             Batch batch, bool avx2) {
  const Size size{static_cast<int64_t>(images.shape(3)), static_cast<int64_t>(images.shape(2))};
  const std::vector<MixingRow> rows = rows_of<MixingRow>(mixings);
  const Format format = to_format(to);
  const size_t values = 3 * size.width * size.height, bytes = values * item_size(format.dtype);
  require(rows.size() <= images.shape(0) && batch.nbytes() == rows.size() * bytes, "the batch does not fit the images");
  std::vector<Mixing> checked;
  for (const MixingRow& row : rows) checked.push_back(to_mixing(row, images.shape(0), size));
  without_gil([&]() noexcept {
    for (size_t i = 0; i < rows.size(); ++i) {
      mix(images.data() + i * values, images.data() + rows[i].partner * values, size, checked[i], format,
          to_kernels(avx2), batch.data() + i * bytes);
    }
  });
}

nb::tuple place_one(nb::handle framing, DrawRows draws, uint32_t width, uint32_t height, int orientation) {
  require(draws.shape(0) == 1 && width > 0 && height > 0, "expected one row and an image's size");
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
  module.def("mix", mix_all, "images"_a, "mixings"_a, "format"_a, "batch"_a.noconvert(), nb::kw_only(), "avx2"_a);

  nb::enum_<Outcome>(module, "Outcome")
      .value("UNSUPPORTED", Outcome::kUnsupported)
      .value("UNREADABLE", Outcome::kUnreadable)
      .value("TRUNCATED", Outcome::kTruncated)
      .value("OVERSIZED", Outcome::kOversized)
      .value("OUT_OF_MEMORY", Outcome::kOutOfMemory);

  nb::class_<BoundJob>(module, "Job")
      .def(nb::init<nb::iterable, const std::vector<size_t>&, nb::iterable, bool, bool, int64_t, bool>(), "images"_a,
           "image_of"_a, "views"_a, nb::kw_only(), "exif"_a, "dct_scaling"_a, "max_pixels"_a, "avx2"_a)
      .def("run", &BoundJob::run)
      .def("finish", &BoundJob::finish)
      .def("failures", &BoundJob::failures)
      .def("stored", &BoundJob::stored)
      .def("take", &BoundJob::take);
}
