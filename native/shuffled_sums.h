// Sums of records' lengths by their positions in a shuffle.
//
// Looking up each position's record would wait for memory every time. So this goes through the records in order, and
// runs the network of feistel.cpp backwards to find their positions. The sums are small enough for the CPU's cache.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "clones.h"
#include "scramble.h"

namespace feedline {

// A record's length travels in the same word as its number, above it.
constexpr int kNumberBits = 33;
constexpr uint64_t kNumberMask = (uint64_t{1} << kNumberBits) - 1;
constexpr int kChunkBits = 7;  // As `CHUNK` in packing.py.

struct Shuffle {
  uint64_t size;  // From 4 up to 2^kNumberBits.
  std::array<uint64_t, 6> round_keys;
};

FEEDLINE_ALSO_FOR_AVX512
inline void undo_network(std::span<uint64_t> words, const Shuffle& shuffle) {
  const int bits = std::bit_width(shuffle.size - 1), low_bits = bits / 2, high_bits = bits - low_bits;
  const uint64_t low_mask = (uint64_t{1} << low_bits) - 1, high_mask = (uint64_t{1} << high_bits) - 1;
  for (size_t round = shuffle.round_keys.size(); round; round -= 2) {
    const uint64_t later = shuffle.round_keys[round - 1], earlier = shuffle.round_keys[round - 2];
    for (uint64_t& word : words) {
      word ^= scrambled((word >> low_bits & high_mask) ^ later) >> (64 - low_bits);
      word ^= scrambled((word & low_mask) ^ earlier) >> (64 - high_bits) << low_bits;
    }
  }
}

// Adds the length of each record from `first` on to the sum of the chunk that holds `offset` plus its position.
inline void add_shuffled(uint32_t* sums, uint64_t offset, std::span<const int32_t> lengths, uint64_t first,
                         const Shuffle& shuffle) {
  std::array<uint64_t, 1024> words, found;
  // A number that lands outside the size goes through the network again, beside the next records.
  for (size_t next = 0, outside = 0; next < lengths.size() || outside;) {
    const size_t fresh = std::min(words.size() - outside, lengths.size() - next), count = outside + fresh;
    for (size_t i = 0; i < fresh; ++i) {
      words[outside + i] = uint64_t(std::max(lengths[next + i], 0)) << kNumberBits | (first + next + i);
    }
    next += fresh;
    undo_network({words.data(), count}, shuffle);
    outside = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
      const uint64_t word = words[i];
      words[outside] = found[i - outside] = word;
      outside += (word & kNumberMask) >= shuffle.size;
    }
    for (size_t i = 0; i < count - outside; ++i) {
      sums[(offset + (found[i] & kNumberMask)) >> kChunkBits] += found[i] >> kNumberBits;
    }
  }
}

}  // namespace feedline
