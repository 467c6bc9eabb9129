// The module feedline._plan._packing, documented in _packing.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>

#include <cstdint>
#include <new>
#include <span>
#include <string_view>
#include <vector>

#include "fill_rows.h"
#include "gil.h"
#include "held_buffer.h"
#include "shuffled_sums.h"

namespace nb = nanobind;

namespace {

// A contiguous array of this type of integer, which is writable unless the type is const.
template <typename Integer>
class Integers {
 public:
  explicit Integers(nb::handle array)
      : view_(array, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (std::is_const_v<Integer> ? 0 : PyBUF_WRITABLE)) {
    const std::string_view format = view_.format, formats = std::is_signed_v<Integer> ? "ilq" : "ILQ";
    if (format.size() != 1 || formats.find(format) == formats.npos || view_.itemsize != sizeof(Integer) ||
        reinterpret_cast<uintptr_t>(view_.buf) % alignof(Integer)) {
      throw nb::type_error("not an aligned array of the right type of integer");
    }
  }

  Integer* data() const { return static_cast<Integer*>(view_.buf); }
  size_t size() const { return view_.len / sizeof(Integer); }

 private:
  feedline::HeldBuffer view_;
};

void fill_rows(nb::handle sizes_array, int64_t room, nb::handle order_array, nb::handle rows_array) {
  const Integers<const int64_t> given(sizes_array);
  const Integers<int64_t> order(order_array), rows(rows_array);
  if (order.size() != given.size() || rows.size() != given.size()) throw nb::value_error("the arrays' sizes differ");
  if (given.size() > INT32_MAX) throw nb::value_error("too many items");
  const std::vector<int64_t> sizes(given.data(), given.data() + given.size());  // No other thread can change a copy.
  if (room < 1 || !std::all_of(sizes.begin(), sizes.end(), [&](int64_t size) { return 0 < size && size <= room; })) {
    throw nb::value_error("an item is empty, or larger than a row");
  }
  bool is_done = false;
  feedline::without_gil([&]() noexcept {
    try {
      feedline::fill_rows(sizes, room, order.data(), rows.data());
      is_done = true;
    } catch (const std::bad_alloc&) {
    }
  });
  if (!is_done) throw std::bad_alloc();
}

void add_shuffled(nb::handle sums_array, uint64_t offset, nb::handle lengths_array, uint64_t first, uint64_t size,
                  const decltype(feedline::Shuffle::round_keys)& round_keys) {
  const Integers<uint32_t> sums(sums_array);
  const Integers<const int32_t> lengths(lengths_array);
  if (size < 4 || size - 1 > feedline::kNumberMask) throw nb::value_error("too few or too many records");
  // The cycle of a record outside the size might never return.
  if (first > size || lengths.size() > size - first) throw nb::index_error("a record is out of range");
  const uint64_t positions = uint64_t{sums.size()} << feedline::kChunkBits;
  if (offset > positions || size > positions - offset) throw nb::index_error("too few sums");
  feedline::without_gil([&]() noexcept {
    feedline::add_shuffled(sums.data(), offset, {lengths.data(), lengths.size()}, first, {size, round_keys});
  });
}

}  // namespace

NB_MODULE(_packing, module) {
  module.def("fill_rows", &fill_rows);
  module.def("add_shuffled", &add_shuffled);
  module.attr("MOST_RECORDS") = feedline::kNumberMask + 1;
}
