// Decoding part of a JPEG with libjpeg-turbo.
#pragma once

#include <csetjmp>
#include <cstdio>
#include <optional>
// After <cstdio>, which it needs.
#include <jpeglib.h>

#include "buffer.h"
#include "geometry.h"
#include "resize.h"

namespace feedline {

// One image's decoder. It is never used again: libjpeg keeps tables from image to image, so a damaged file's pixels
// would depend on what the thread decoded before.
class Jpeg {
 public:
  // Thrown for what libjpeg refuses, or cannot turn into RGB.
  struct Unsupported {};
  // Thrown by a quick `decode` of damaged data, which a new decoder must then take with `quick` off.
  struct Irregular {};

  // Reads the header. `data` must outlive this.
  explicit Jpeg(Bytes data);
  Jpeg(const Jpeg&) = delete;

  Size size() const { return {state_.info.image_width, state_.info.image_height}; }
  int orientation() const { return state_.orientation.value_or(1); }

  // The number of scans, or 0 if the data stops before the end-of-image marker. Decodes nothing, so the verdict is
  // the same for every crop. Call it before `decode`.
  size_t count_scans();

  // Asks for the image `factor` (1, 2, 4 or 8) times smaller, and returns that size.
  Size shrink(int factor);

  // Columns [left, right) of rows [top, bottom) of the shrunk image, held in `buffer`. Rows above cost their Huffman
  // decoding, and rows below nothing. Call it once.
  Pixels decode(size_t left, size_t right, size_t top, size_t bottom, bool quick, Buffer& buffer);

 private:
  template <typename Calls>
  void guarded(Calls calls);
  static boolean read_exif(j_decompress_ptr info);

  // A member, so that it is also destroyed when the constructor throws.
  struct State {
    ~State() { jpeg_destroy_decompress(&info); }

    jpeg_decompress_struct info{};
    jpeg_error_mgr errors{};
    std::jmp_buf on_error;
    std::optional<int> orientation;  // of the first EXIF block
  } state_;
};

}  // namespace feedline
