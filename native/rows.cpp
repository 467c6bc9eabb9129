// The module feedline._records._rows, documented in _rows.pyi. It needs no libjpeg.
#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "clones.h"
#include "gil.h"
#include "held_buffer.h"

namespace nb = nanobind;

namespace {

// The buffer protocol itself: nanobind's arrays cost more to open than a short row does to copy.
class Integers {
 public:
  explicit Integers(nb::handle object, int flags = 0) : view_(object, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | flags) {
    const char* format = view_.format + (view_.format[0] == '<' || view_.format[0] == '=');
    if (!format[0] || format[1] || !std::strchr("bBhHiIlLqQ", format[0])) {
      throw nb::type_error("not an array of native integers");
    }
    is_signed_ = format[0] >= 'a';
    size_ = view_.len / view_.itemsize;
  }

  int64_t size() const { return size_; }
  const char* address(int64_t index) const { return static_cast<char*>(view_.buf) + index * view_.itemsize; }

  // Shuffled rows each miss the caches, and asked for early they do so side by side. The CPU follows long ones itself.
  void prefetch(int64_t start, int64_t count) const {
    const int64_t bytes = std::min<int64_t>(count * view_.itemsize + 63, 1024);
    for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(address(start) + at, 0, 2);
  }

  int64_t operator[](int64_t index) const {
    int64_t value;
    if (view_.itemsize == sizeof value) {
      std::memcpy(&value, address(index), sizeof value);
    } else {
      copy(index, 1, &value);
    }
    return value;
  }

  int64_t* wide() const {
    if (view_.itemsize != sizeof(int64_t) || reinterpret_cast<uintptr_t>(view_.buf) % alignof(int64_t)) {
      throw nb::type_error("not an aligned array of int64");
    }
    return static_cast<int64_t*>(view_.buf);
  }

  void copy(int64_t start, int64_t count, int64_t* out) const {
    switch (view_.itemsize) {
      case 1: return is_signed_ ? widen<int8_t>(start, count, out) : widen<uint8_t>(start, count, out);
      case 2: return is_signed_ ? widen<int16_t>(start, count, out) : widen<uint16_t>(start, count, out);
      case 4: return is_signed_ ? widen<int32_t>(start, count, out) : widen<uint32_t>(start, count, out);
      default: return widen<int64_t>(start, count, out);
    }
  }

 private:
  template <typename T>
  void widen(int64_t start, int64_t count, int64_t* __restrict out) const {
    const char* __restrict values = address(start);
    for (int64_t i = 0; i < count; ++i) {
      T value;
      std::memcpy(&value, values + i * sizeof value, sizeof value);  // An array may start at any byte.
      out[i] = value;
    }
  }

  feedline::HeldBuffer view_;
  bool is_signed_;
  int64_t size_;
};

struct Row {
  const Integers* values;
  int64_t start, length;
};

// Calls `write` on each row, while the next few are on their way from memory.
template <typename Write>
void each_row(const std::vector<Row>& rows, Write write) {
  constexpr size_t kAhead = 4;
  for (size_t i = 0; i < rows.size() + kAhead; ++i) {
    if (i < rows.size()) rows[i].values->prefetch(rows[i].start, rows[i].length);
    if (i >= kAhead) write(rows[i - kAhead]);
  }
}

FEEDLINE_ALSO_FOR_AVX2
void write_rows(const std::vector<Row>& rows, int64_t width, int64_t fill, bool left, int64_t* out, int64_t* mask) {
  each_row(rows, [&](const Row& row) {
    const int64_t spare = width - row.length, values_at = left ? spare : 0, spare_at = left ? 0 : row.length;
    row.values->copy(row.start, row.length, out + values_at);
    std::fill_n(out + spare_at, spare, fill);
    std::fill_n(mask + values_at, row.length, 1);
    std::fill_n(mask + spare_at, spare, 0);
    out += width;
    mask += width;
  });
}

// Arrays by number, each opened once: NumPy takes longer to describe one than a short row takes to copy.
class Opened {
 public:
  explicit Opened(nb::object arrays) : arrays_(std::move(arrays)) {}
  Opened(const Opened&) = delete;

  const Integers& operator[](int64_t number) {
    if (const auto found = buffers_.find(number); found != buffers_.end()) return found->second;
    const nb::object array = arrays_[nb::int_(number)];  // It may run Python, and so let in another thread.
    return buffers_.try_emplace(number, array).first->second;
  }

 private:
  nb::object arrays_;
  std::unordered_map<int64_t, Integers> buffers_;
};

// The rows of a `Ragged`, each checked to lie in its array.
class Rows {
 public:
  explicit Rows(nb::handle ragged) : arrays_(ragged.attr(names().arrays)), own_(arrays_) {
    const Integers which(ragged.attr(names().which)), starts(ragged.attr(names().starts));
    const Integers lengths(ragged.attr(names().lengths));
    const int64_t count = lengths.size();
    if (which.size() != count || starts.size() != count) throw nb::value_error("the arrays differ in size");
    kept_ = nb::getattr(arrays_, names().opened, nb::none());
    Opened& opened = kept_.is_none() ? own_ : nb::cast<Opened&>(kept_);
    list.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      const Row& row = list.emplace_back(Row{&opened[which[i]], starts[i], lengths[i]});
      if (row.start < 0 || row.length < 0 || row.start > row.values->size() - row.length) refuse();
    }
  }

  [[noreturn]] static void refuse() { throw nb::value_error("a row lies outside its array, or does not fit"); }

  std::vector<Row> list;

 private:
  struct Names {
    nb::handle arrays, which, starts, lengths, opened;
  };

  static const Names& names() {
    const auto name = PyUnicode_InternFromString;
    static const Names made{name("arrays"), name("which"), name("starts"), name("lengths"), name("opened")};
    return made;
  }

  nb::object arrays_, kept_;
  Opened own_;
};

void pad(nb::handle ragged, int64_t fill, bool left, nb::handle padded, nb::handle mask) {
  const Rows rows(ragged);
  const Integers out(padded, PyBUF_WRITABLE), is_value(mask, PyBUF_WRITABLE);
  const int64_t count = rows.list.size(), width = count ? out.size() / count : 0;
  if (out.size() != count * width || is_value.size() != out.size()) throw nb::value_error("the arrays differ in size");
  for (const Row& row : rows.list) {
    if (row.length > width) Rows::refuse();
  }
  int64_t *values = out.wide(), *ones = is_value.wide();
  // The tokens may have to come from the disk.
  feedline::without_gil([&]() noexcept { write_rows(rows.list, width, fill, left, values, ones); });
}

FEEDLINE_ALSO_FOR_AVX2
void write_end_to_end(const std::vector<Row>& rows, int64_t* out) {
  each_row(rows, [&](const Row& row) {
    row.values->copy(row.start, row.length, out);
    out += row.length;
  });
}

void join(nb::handle ragged, nb::handle joined) {
  const Rows rows(ragged);
  const Integers out(joined, PyBUF_WRITABLE);
  int64_t room = out.size();
  for (const Row& row : rows.list) {
    if ((room -= row.length) < 0) Rows::refuse();
  }
  int64_t* values = out.wide();
  feedline::without_gil([&]() noexcept { write_end_to_end(rows.list, values); });
}

bool flatten(nb::list rows, nb::handle values) {
  const Integers view(values, PyBUF_WRITABLE);
  int64_t *out = view.wide(), *const end = out + view.size();
  for (nb::handle row : rows) {
    if (!PyList_CheckExact(row.ptr())) return false;
    const Py_ssize_t length = PyList_GET_SIZE(row.ptr());
    if (length > end - out) throw nb::value_error("the rows do not fit in the array");
    for (Py_ssize_t i = 0; i < length; ++i) {
      PyObject* item = PyList_GET_ITEM(row.ptr(), i);
      if (!PyLong_CheckExact(item)) return false;
      int overflow;
      *out++ = PyLong_AsLongLongAndOverflow(item, &overflow);
      if (overflow) return false;
    }
  }
  return true;
}

}  // namespace

NB_MODULE(_rows, module) {
  nb::set_leak_warnings(false);  // A dataset may live until the program ends.
  nb::class_<Opened>(module, "Opened").def(nb::init<nb::object>());
  module.def("pad", &pad);
  module.def("join", &join);
  module.def("flatten", &flatten);
}
