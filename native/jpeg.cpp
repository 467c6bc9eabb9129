#include "jpeg.h"

#include <jerror.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "exif.h"
#include "huffman.h"

namespace feedline {
namespace {

constexpr uint8_t kFirstWithLength = 0xC0, kStartOfScan = 0xDA, kExifMarker = JPEG_APP0 + 1;

// Counts the scans from inside the first one up to the end-of-image marker; 0 if there is no such marker.
size_t walk_scans(Bytes data) {
  size_t scans = 1;
  for (size_t at = 0; at + 1 < data.size();) {
    const void* found = std::memchr(&data[at], 0xFF, data.size() - 1 - at);
    if (!found) break;
    at = static_cast<const uint8_t*>(found) - data.data() + 1;
    const uint8_t marker = data[at];
    if (marker == JPEG_EOI) return scans;
    if (marker < kFirstWithLength || marker == 0xFF || (JPEG_RST0 <= marker && marker < JPEG_EOI)) continue;
    if (at + 2 >= data.size()) break;
    scans += marker == kStartOfScan;
    at += 1 + (data[at + 1] << 8 | data[at + 2]);  // A table may hold any bytes, those of markers too.
  }
  return 0;
}

}  // namespace

// libjpeg reports errors by longjmp, which runs no destructors. So `calls` may own nothing, and the jump ends here.
template <typename Calls>
void Jpeg::guarded(Calls calls) {
  if (setjmp(state_.on_error)) {
    if (state_.errors.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();  // No fault of the file's.
    throw Unsupported{};
  }
  calls(&state_.info);
}

Jpeg::Jpeg(Bytes data) {
  state_.info.err = jpeg_std_error(&state_.errors);
  state_.info.client_data = &state_;
  state_.errors.error_exit = [](j_common_ptr info) {
    std::longjmp(static_cast<State*>(info->client_data)->on_error, 1);
  };
  // Warnings are about damage that libjpeg decodes past, as it does for Pillow. Heeding them would make a file good
  // or bad by where its crop fell.
  state_.errors.emit_message = [](j_common_ptr, int) {};

  guarded([&](j_decompress_ptr info) {
    jpeg_create_decompress(info);
    jpeg_mem_src(info, data.data(), data.size());
    jpeg_set_marker_processor(info, kExifMarker, read_exif);
    jpeg_read_header(info, TRUE);
  });
  if (state_.info.num_components != 1 && state_.info.num_components != 3) throw Unsupported{};
  state_.info.out_color_space = JCS_RGB;
  state_.info.do_block_smoothing = FALSE;  // It only serves previews of unfinished progressive files.
}

// In place: jpeg_save_markers would copy each, and walk a list of all before it.
boolean Jpeg::read_exif(j_decompress_ptr info) {
  constexpr size_t kPrefix = 8;  // The length, and "Exif\0\0".
  jpeg_source_mgr& source = *info->src;
  const uint8_t* at = source.next_input_byte;
  const size_t claimed = source.bytes_in_buffer < 2 ? 0 : at[0] << 8 | at[1];
  const size_t length = std::min(std::max<size_t>(claimed, 2), source.bytes_in_buffer);
  std::optional<int>& orientation = static_cast<State*>(info->client_data)->orientation;
  if (!orientation && length >= kPrefix && std::memcmp(at + 2, "Exif\0\0", kPrefix - 2) == 0) {
    orientation = exif_orientation({at + kPrefix, length - kPrefix});
  }
  source.next_input_byte += length, source.bytes_in_buffer -= length;
  return TRUE;
}

size_t Jpeg::count_scans() {
  const Bytes rest{state_.info.src->next_input_byte, state_.info.src->bytes_in_buffer};
  bool several = false;
  guarded([&](j_decompress_ptr info) { several = jpeg_has_multiple_scans(info); });
  // Samsung's panoramas have no end-of-image marker, but a trailer whose last bytes show as well that nothing is cut.
  const std::string_view text(reinterpret_cast<const char*>(rest.data()), rest.size());
  const bool is_whole = text.size() > 2 && (text.ends_with("\xFF\xD9") || text.ends_with("SEFT"));
  return !several && is_whole ? 1 : walk_scans(rest);
}

Size Jpeg::shrink(int factor) {
  state_.info.scale_num = 1;
  state_.info.scale_denom = factor;
  guarded(jpeg_calc_output_dimensions);
  return {state_.info.output_width, state_.info.output_height};
}

Pixels Jpeg::decode(size_t left, size_t right, size_t top, size_t bottom, bool quick, Buffer& buffer) {
  // Subsampled colour is interpolated from its neighbours, which the decoded strip must therefore include.
  size_t margin = state_.info.max_h_samp_factor > 1 ? 2 * state_.info.max_h_samp_factor : 0;
  // With colour as coarse as 4:1:0, libjpeg-turbo 2.1 leaves half of a shrunk strip's colour unwritten.
  if (state_.info.max_h_samp_factor * state_.info.max_v_samp_factor >= 8) margin = state_.info.output_width;
  JDIMENSION first = left - std::min(left, margin);
  JDIMENSION width = std::min<size_t>(right + margin, state_.info.output_width) - first;
  guarded([&](j_decompress_ptr info) {
    jpeg_start_decompress(info);
    jpeg_crop_scanline(info, &first, &width);  // Widens the strip to whole blocks.
  });
  const size_t blocks_across = state_.info.num_components == 1 ? 1 : state_.info.max_h_samp_factor;
  const size_t mcu_width = blocks_across * DCTSIZE / state_.info.scale_denom;
  HuffmanDecoder& huffman = HuffmanDecoder::of_this_thread();
  quick = quick && huffman.attach(&state_.info, first / mcu_width, (first + width + mcu_width - 1) / mcu_width);
  if (top > 0) guarded([&](j_decompress_ptr info) { jpeg_skip_scanlines(info, top); });

  const size_t stride = 3 * size_t{width};
  uint8_t* pixels = buffer.reserve(stride * (bottom - top));
  guarded([&](j_decompress_ptr info) {
    while (info->output_scanline < bottom) {
      JSAMPROW rows[16];
      const size_t count = std::min(std::size(rows), bottom - info->output_scanline);
      for (size_t i = 0; i < count; ++i) rows[i] = pixels + (info->output_scanline - top + i) * stride;
      if (jpeg_read_scanlines(info, rows, count) == 0) throw Unsupported{};
    }
  });
  if (quick && huffman.gave_up()) throw Irregular{};
  return {pixels + 3 * (left - first), stride};
}

}  // namespace feedline
