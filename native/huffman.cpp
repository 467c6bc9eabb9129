#include "huffman.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "clones.h"

namespace feedline {
namespace {

constexpr int kLast = DCTSIZE2 - 1, kEndOfBlock = DCTSIZE2, kLongestCode = 16;
constexpr size_t kLongestMcu = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * 4 + 16;  // In bytes, with the reader's look-ahead.

// The start of libjpeg's private jpeg_entropy_decoder, which has been the same since version 6.
struct EntropyDecoder {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};

// Where each place of the zigzag lies in a block. Past its end that is the last, as in libjpeg.
constexpr auto kNatural = [] {
  std::array<uint8_t, 3 * DCTSIZE2> places{};
  places.fill(kLast);
  for (int diagonal = 0, k = 0; diagonal < 2 * DCTSIZE - 1; ++diagonal) {
    for (int i = std::max(0, diagonal - 7); i <= std::min(diagonal, 7); ++i) {
      places[k++] = diagonal % 2 ? i * DCTSIZE + diagonal - i : (diagonal - i) * DCTSIZE + i;
    }
  }
  return places;
}();

uint64_t load_big_endian(const uint8_t* bytes) {
  uint64_t word;
  std::memcpy(&word, bytes, sizeof word);
  return std::endian::native == std::endian::big ? word : __builtin_bswap64(word);
}

// The next bits, at the top of a word. After `refill` there are at least 56, and a look-up takes at most 31.
struct BitReader {
  BitReader(const uint8_t* data, size_t bit) : next(data + bit / 8) {
    refill();
    drop(bit % 8);
  }
  void refill() {
    bits |= load_big_endian(next) >> count;
    next += (63 - count) / 8;
    count |= 56;
  }
  void drop(unsigned taken) { bits <<= taken, count -= taken; }
  size_t position(const uint8_t* data) const { return 8 * (next - data) - count; }

  // The value of `size` bits that ends `end` bits on. Those with a leading zero are negative.
  int value(unsigned end, unsigned size) const {
    const int mask = (1 << size) - 1, raw = (bits >> (64 - end)) & mask;
    return raw - (raw <= mask >> 1 ? mask : 0);
  }

  const uint8_t* next;
  uint64_t bits = 0;
  unsigned count = 0;
};

// The look-up comes before the refill, so that neither waits for the other.
template <bool kStores>
bool read_ac(BitReader& reader, const HuffmanTable& table, JCOEF* block) {
  for (int k = 0; k < kLast;) {
    const HuffmanTable::Entry* entry = &table[reader.bits];
    reader.refill();
    HuffmanTable::Entry found;
    if (!entry->bits) [[unlikely]] {
      entry = &(found = table.search(reader.bits));
      if (!found.bits) return false;
    }
    if (kStores) block[kNatural[k + entry->first_advance]] = reader.value(entry->first_bits, entry->first_size);
    if (k + entry->first_advance >= kLast) {  // A second symbol would be the next block's.
      reader.drop(entry->first_bits);
      break;
    }
    k += entry->advance;
    if (kStores) block[kNatural[k]] = reader.value(entry->bits, entry->size);
    reader.drop(entry->bits);
  }
  return true;
}

HuffmanTable::Entry single(int length, int symbol) {
  const uint8_t size = symbol & 15, run = symbol >> 4, bits = length + size;
  const uint8_t advance = size || run == 15 ? run + 1 : kEndOfBlock;
  return {bits, bits, advance, advance, size, size, {}};
}

}  // namespace

void HuffmanTable::build(const JHUFF_TBL& table, bool is_dc) {
  table_ = &table;
  struct Code {
    int length;
    Entry entry;
  } codes[256];
  int count = 0;
  for (int length = 1; length <= kIndexBits; ++length) {
    for (int i = 0; i < table.bits[length]; ++i, ++count) codes[count] = {length, single(length, table.huffval[count])};
  }
  // Codes are canonical: in their order, each covers the next stretch of the table.
  Entry* at = entries_;
  for (const auto& [length, first] : std::span(codes, count)) {
    const int spare = kIndexBits - first.bits;
    const size_t span = size_t{1} << (kIndexBits - length);
    if (is_dc || spare <= 0 || first.advance == kEndOfBlock) {
      at = std::fill_n(at, span, first);
      continue;
    }
    Entry *const begin = at, *const end = at + (size_t{1} << spare);
    for (const auto& [next_length, second] : std::span(codes, count)) {
      if (next_length > spare) break;
      Entry both = first;
      both.bits += second.bits, both.advance += second.advance, both.size = second.size;
      at = std::fill_n(at, size_t{1} << (spare - next_length), both);
    }
    std::fill(at, end, first);
    for (at = end; at < begin + span;) at = std::copy(begin, end, at);  // The same after each value of the first.
  }
  std::fill(at, std::end(entries_), Entry{});
}

HuffmanTable::Entry HuffmanTable::search(uint64_t bits) const {
  uint64_t first_code = 0;
  for (int length = 1, before = 0; length <= kLongestCode; ++length) {
    const uint64_t nth = (bits >> (64 - length)) - first_code;
    if (nth < table_->bits[length]) return single(length, table_->huffval[before + nth]);
    before += table_->bits[length];
    first_code = (first_code + table_->bits[length]) * 2;
  }
  return {};
}

HuffmanDecoder& HuffmanDecoder::of_this_thread() {
  thread_local const auto decoder = std::make_unique<HuffmanDecoder>();
  return *decoder;
}

bool HuffmanDecoder::attach(j_decompress_ptr info, size_t first_column, size_t end_column) {
  if (info->progressive_mode || info->arith_code || jpeg_has_multiple_scans(info)) return false;
  if (info->data_precision != 8 || info->Se != kLast) return false;  // The latter is 0 in a lossless file.
  mcus_per_row_ = info->MCUs_per_row;
  mcus_per_interval_ = info->restart_interval ? info->restart_interval : SIZE_MAX;
  if (!unstuff({info->src->next_input_byte, info->src->bytes_in_buffer})) return false;

  unsigned built = 0;
  for (int i = 0; i < (block_count_ = info->blocks_in_MCU); ++i) {
    const jpeg_component_info& component = *info->cur_comp_info[info->MCU_membership[i]];
    const int dc = component.dc_tbl_no, ac = component.ac_tbl_no;
    if (!(built & 1 << dc)) dc_[dc].build(*info->dc_huff_tbl_ptrs[dc], true);
    if (!(built & 16 << ac)) ac_[ac].build(*info->ac_huff_tbl_ptrs[ac], false);
    built |= 1 << dc | 16 << ac;
    blocks_[i] = {&dc_[dc], &ac_[ac], info->MCU_membership[i], scaled_block_size(component) > 1};
  }
  first_column_ = first_column, end_column_ = end_column;
  asked_ = column_ = reached_ = 0;
  interval_ = SIZE_MAX;
  gave_up_ = false;
  reinterpret_cast<EntropyDecoder*>(info->entropy)->decode_mcu = [](j_decompress_ptr, JBLOCKROW* blocks) -> boolean {
    HuffmanDecoder& decoder = of_this_thread();
    decoder.gave_up_ = decoder.gave_up_ || !decoder.decode_mcu(blocks);
    return TRUE;
  };
  return true;
}

// Copies the scan without its markers and the zero after each 0xFF, so that reading it needs no checks.
bool HuffmanDecoder::unstuff(Bytes scan) {
  buffer_.trim();
  uint8_t *const begin = buffer_.reserve(scan.size() + kLongestMcu), *out = begin;
  interval_starts_.assign(1, 0);
  for (const uint8_t *at = scan.data(), *const end = at + scan.size(); at < end;) {
    const auto* found = static_cast<const uint8_t*>(std::memchr(at, 0xFF, end - at - 1));
    if (!found) break;
    out = std::copy(at, found, out);
    at = found + 2;
    if (found[1] == 0) {
      *out++ = 0xFF;
      continue;
    }
    const size_t restarts = interval_starts_.size() - 1;
    interval_starts_.push_back(out - begin);
    if (found[1] == JPEG_EOI) {
      std::fill_n(out, kLongestMcu, 0);
      data_ = begin;
      return true;
    }
    if (found[1] != JPEG_RST0 + restarts % 8) break;
  }
  return false;
}

// MCUs that are not wanted are passed only when a later one is, since a restart marker may lie between.
bool HuffmanDecoder::decode_mcu(JBLOCKROW* blocks) {
  const size_t wanted = asked_++, column = column_;
  column_ = column + 1 == mcus_per_row_ ? 0 : column + 1;
  if (!blocks || column < first_column_ || column >= end_column_) return true;
  if (interval_ == SIZE_MAX || wanted - interval_ * mcus_per_interval_ >= mcus_per_interval_) {
    interval_ = wanted / mcus_per_interval_;
    if (interval_ + 1 >= interval_starts_.size()) return false;
    reached_ = interval_ * mcus_per_interval_;
    bit_ = 8 * interval_starts_[interval_];
    std::fill(std::begin(last_dc_), std::end(last_dc_), 0);
  }
  return read(wanted + 1 - reached_, blocks);
}

// Reads `count` MCUs, and stores the last.
FEEDLINE_ALSO_FOR_AVX2
bool HuffmanDecoder::read(size_t count, JBLOCKROW* blocks) {
  BitReader reader(data_, bit_);
  const size_t end = 8 * interval_starts_[interval_ + 1];
  for (reached_ += count; count--;) {
    for (int i = 0; i < block_count_; ++i) {
      const Block& block = blocks_[i];
      reader.refill();
      HuffmanTable::Entry dc = (*block.dc)[reader.bits];
      if (!dc.bits && !(dc = block.dc->search(reader.bits)).bits) return false;
      last_dc_[block.component] += reader.value(dc.bits, dc.size);
      reader.drop(dc.bits);
      if (!count) blocks[i][0][0] = static_cast<JCOEF>(last_dc_[block.component]);
      const bool is_sound = !count && block.needs_ac ? read_ac<true>(reader, *block.ac, blocks[i][0])
                                                     : read_ac<false>(reader, *block.ac, nullptr);
      if (!is_sound) return false;
    }
    if (reader.position(data_) > end) return false;
  }
  bit_ = reader.position(data_);
  return true;
}

}  // namespace feedline
