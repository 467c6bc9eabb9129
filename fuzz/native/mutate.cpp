// Drives the fuzz target without libFuzzer: mutate ROUNDS FILE...
// Each file runs as it is, and then ROUNDS damaged copies in all. The same arguments give the same run.
#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "file.h"
#include "harness.h"

int main(int count, char** arguments) {
  check(count > 2, "the arguments are ROUNDS FILE...");
  std::vector<std::vector<uint8_t>> seeds;
  for (int i = 2; i < count; ++i) {
    feedline::Buffer buffer;
    const feedline::Bytes seed = feedline::read_file(arguments[i], buffer);
    LLVMFuzzerTestOneInput(seed.data(), seed.size());
    if (seed.size() > 2 * kTailBytes) seeds.emplace_back(seed.begin(), seed.end());
  }

  std::mt19937 random(0);
  const int rounds = std::stoi(arguments[1]);
  for (int round = 0; round < rounds; ++round) {
    std::vector<uint8_t> input = seeds.at(round % seeds.size());
    std::generate(input.end() - kTailBytes, input.end(), std::ref(random));
    for (int left = random() % 4; left > 0; --left) {
      const size_t image = input.size() - kTailBytes, headers = std::min<size_t>(image, 700);
      const auto at = input.begin() + random() % (random() % 2 ? headers : image);
      switch (random() % 5) {
        case 0: *at = 0xFF; break;
        case 1: *at ^= 1 << random() % 8; break;
        case 2: input.erase(at); break;
        case 3: input.insert(at, random() % 2 ? 0xFF : 0); break;
        default: *at = random();
      }
    }
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  std::printf("%d files and %d mutations passed.\n", count - 2, rounds);
}
