// What the fuzz target and the programs beside it share.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>

// The last bytes of an input are the arguments of the decode.
constexpr size_t kTailBytes = 80;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

inline void check(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "Broken promise: %s\n", promise);
  std::abort();
}
