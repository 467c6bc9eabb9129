// The hash behind every permutation. Users' checkpoints depend on every bit of it.
#pragma once

#include <cstdint>

namespace feedline {

// As `scramble` in keys.py.
inline uint64_t scrambled(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
  return value ^ (value >> 31);
}

}  // namespace feedline
