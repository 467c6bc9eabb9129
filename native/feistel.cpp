// The module feedline._plan._feistel, documented in _feistel.pyi. Users' checkpoints depend on every bit of it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "clones.h"
#include "held_buffer.h"
#include "scramble.h"

namespace nb = nanobind;

namespace {

// A round at a time over all values, so that their multiplications overlap.
FEEDLINE_ALSO_FOR_AVX2
void apply(std::vector<uint64_t>& values, int bits, const std::vector<uint64_t>& round_keys) {
  int low_bits = bits / 2, high_bits = bits - low_bits;
  for (const uint64_t key : round_keys) {
    for (uint64_t& value : values) {
      const uint64_t high = value >> low_bits, low = value & ((uint64_t{1} << low_bits) - 1);
      value = (low << high_bits) | (high ^ (feedline::scrambled(low ^ key) >> (64 - high_bits)));
    }
    std::swap(low_bits, high_bits);
  }
}

void walk(nb::handle array, int64_t size, const std::vector<uint64_t>& round_keys) {
  const feedline::HeldBuffer view(array, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE);
  if (view.itemsize != sizeof(uint64_t) || reinterpret_cast<uintptr_t>(view.buf) % alignof(uint64_t)) {
    throw nb::type_error("not an aligned array of int64");
  }
  if (size < 4) throw nb::value_error("too few positions for two halves");
  const uint64_t end = size;
  uint64_t* const positions = static_cast<uint64_t*>(view.buf);
  std::vector<uint64_t> values(positions, positions + view.len / view.itemsize);
  std::vector<uint64_t*> places(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] >= end) throw nb::index_error("a position is out of range");  // Its cycle might never return.
    places[i] = positions + i;
  }
  while (!values.empty()) {
    apply(values, std::bit_width(end - 1), round_keys);
    size_t outside = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const uint64_t value = *places[i] = values[i];
      values[outside] = value;
      places[outside] = places[i];
      outside += value >= end;
    }
    values.resize(outside);
  }
}

}  // namespace

NB_MODULE(_feistel, module) { module.def("walk", &walk); }
