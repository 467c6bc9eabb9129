// Python's settings and draws as the core's types. Whatever could lead the core out of bounds is refused here.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <cstring>

#include "job.h"
#include "mix.h"

namespace feedline {

namespace nb = nanobind;

template <typename Item, ssize_t... kShape>
using Shaped = nb::ndarray<Item, nb::shape<kShape...>, nb::c_contig, nb::device::cpu>;
using DrawRows = Shaped<const double, -1, sizeof(Draws) / sizeof(double)>;
using StepRows = Shaped<const double, -1, -1, sizeof(Step) / sizeof(double)>;
using Batch = nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>;
using Channels = std::array<float, 3>;

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw nb::value_error(otherwise);
}

// Copies, since the array may lie at any address.
template <typename Row, typename Rows>
std::vector<Row> rows_of(const Rows& array) {
  std::vector<Row> rows(array.nbytes() / sizeof(Row));
  if (!rows.empty()) std::memcpy(rows.data(), array.data(), array.nbytes());
  return rows;
}

inline const Kernels& to_kernels(bool avx2) { return avx2 && avx2_kernels() ? *avx2_kernels() : portable_kernels(); }

inline Framing to_framing(nb::handle framing) {
  const auto crop = nb::cast<std::optional<std::string>>(framing.attr("crop"));
  const auto ratio = nb::cast<std::array<double, 2>>(framing.attr("ratio"));
  const Size size{nb::cast<uint16_t>(framing.attr("width")), nb::cast<uint16_t>(framing.attr("height"))};
  require(size.width > 0 && size.height > 0, "the output has no pixels");
  require(ratio[0] > 0 && ratio[1] > 0, "a ratio must be positive");
  const Crop kind = !crop                ? Crop::kNone
                    : *crop == "random"  ? Crop::kRandom
                    : *crop == "stretch" ? Crop::kStretch
                    : *crop == "pad"     ? Crop::kPad
                                         : Crop::kCenter;
  const int64_t resize = nb::cast<uint16_t>(framing.attr("resize"));
  return {kind, size, resize, ratio[0], ratio[1], nb::cast<bool>(framing.attr("floor_center"))};
}

inline std::vector<Draws> to_draws(const DrawRows& rows) {
  std::vector<Draws> all = rows_of<Draws>(rows);
  for (const Draws& draws : all) {
    require(0 <= draws.left && draws.left < 1 && 0 <= draws.top && draws.top < 1, "a crop lies outside its image");
  }
  return all;
}

inline Format to_format(nb::handle format) {
  const auto name = nb::cast<std::string>(format.attr("name"));
  const Dtype dtype = name == "float32"    ? Dtype::kFloat32
                      : name == "float16"  ? Dtype::kFloat16
                      : name == "bfloat16" ? Dtype::kBfloat16
                                           : Dtype::kUint8;
  return {dtype, nb::cast<Channels>(format.attr("scale")), nb::cast<Channels>(format.attr("bias"))};
}

inline View to_view(nb::handle view) {
  const int interpolation = nb::cast<int>(view.attr("interpolation"));
  require(0 <= interpolation && interpolation <= static_cast<int>(Interpolation::kLanczos), "no such interpolation");
  return {to_framing(view.attr("framing")), static_cast<Interpolation>(interpolation), to_format(view.attr("format")),
          {nb::cast<Channels>(view.attr("mean")), nb::cast<Channels>(view.attr("std"))}};
}

inline Outputs to_outputs(nb::handle view, const DrawRows& draws, const StepRows& steps, std::optional<Batch> batch,
                          size_t records) {
  Outputs outputs{to_view(view), to_draws(draws), rows_of<Step>(steps), batch ? batch->data() : nullptr};
  require(draws.shape(0) == records && steps.shape(0) == records, "there must be draws and steps for each record");
  for (const Step& step : outputs.steps) require(is_valid(step), "a step is out of range");
  const Framing& framing = outputs.view.framing;
  const size_t bytes = records * 3 * framing.size.width * framing.size.height * item_size(outputs.view.format.dtype);
  require(!batch || (framing.crop != Crop::kNone && batch->nbytes() == bytes), "the batch does not fit the images");
  return outputs;
}

// A row of `mixings` in _native.pyi.
struct MixingRow {
  int64_t partner, share, left, top, right, bottom;
};

inline Mixing to_mixing(const MixingRow& row, int64_t images, Size size) {
  const auto rise = [](int64_t low, int64_t high, int64_t most) { return 0 <= low && low <= high && high <= most; };
  require(rise(0, row.partner, images - 1) && rise(0, row.share, 1 << kShareBits) &&
              rise(row.left, row.right, size.width) && rise(row.top, row.bottom, size.height),
          "a mixing is out of range");
  const auto at = [](int64_t value) { return static_cast<size_t>(value); };
  return {static_cast<int>(row.share), {at(row.left), at(row.top), at(row.right), at(row.bottom)}};
}

}  // namespace feedline
