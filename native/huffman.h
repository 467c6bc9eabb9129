// Entropy decoding of a baseline JPEG, in place of libjpeg's own, which is most of the cost of decoding a crop.
//
// It takes two coefficients with each table look-up, stores none for blocks outside the crop, and jumps over whole
// restart intervals. It gives the same coefficients as libjpeg, and gives up on anything irregular, so that damaged
// files also decode as libjpeg would have them.
#pragma once

#include <cstdio>
#include <vector>

// After <cstdio>, which it needs.
#include <jpeglib.h>

#include "buffer.h"

namespace feedline {

// The side of a component's blocks after scaling.
inline int scaled_block_size(const jpeg_component_info& component) {
#if JPEG_LIB_VERSION >= 70
  return component.DCT_h_scaled_size;
#else
  return component.DCT_scaled_size;
#endif
}

class HuffmanTable {
 public:
  static constexpr int kIndexBits = 11;

  // What the next kIndexBits bits begin with: one symbol or two, each a code and then the bits of its value.
  struct Entry {
    uint8_t bits, first_bits;        // 0 if the first code is longer than the index
    uint8_t advance, first_advance;  // in the block's zigzag order; 64 for its end
    uint8_t size, first_size;        // of the last value, and of the first
    uint8_t unused[2];
  };

  // libjpeg must have checked the table.
  void build(const JHUFF_TBL& table, bool is_dc);

  const Entry& operator[](uint64_t bits) const { return entries_[bits >> (64 - kIndexBits)]; }
  // For a code that is longer than the index. Has no bits if there is no such code.
  Entry search(uint64_t bits) const;

 private:
  const JHUFF_TBL* table_;
  Entry entries_[1 << kIndexBits];
};

class HuffmanDecoder {
 public:
  // Takes over from libjpeg after jpeg_start_decompress, unless the scan is of a kind that it leaves alone.
  // Only the MCUs in columns [first_column, end_column) are decoded.
  bool attach(j_decompress_ptr info, size_t first_column, size_t end_column);

  // Whether it met damage. The pixels are then wrong, and libjpeg must decode the image by itself.
  bool gave_up() const { return gave_up_; }

  // The decoder is large, so each thread keeps one.
  static HuffmanDecoder& of_this_thread();

 private:
  struct Block {
    const HuffmanTable *dc, *ac;
    int component;
    bool needs_ac;
  };

  bool unstuff(Bytes scan);
  bool decode_mcu(JBLOCKROW* blocks);
  bool read(size_t count, JBLOCKROW* blocks);

  HuffmanTable dc_[NUM_HUFF_TBLS], ac_[NUM_HUFF_TBLS];
  Block blocks_[D_MAX_BLOCKS_IN_MCU];
  int block_count_;

  Buffer buffer_;
  const uint8_t* data_;
  std::vector<size_t> interval_starts_;  // in `data_`, and last its end
  size_t mcus_per_interval_, mcus_per_row_, first_column_, end_column_;

  size_t asked_, column_;  // the MCU that libjpeg wants next
  size_t reached_;         // the MCU at `bit_`
  size_t interval_, bit_;
  unsigned last_dc_[MAX_COMPS_IN_SCAN];
  bool gave_up_;
};

}  // namespace feedline
