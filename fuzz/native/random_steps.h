// Steps for the fuzzer and the threads: every kind, with any amount that `is_valid` lets through.
#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "steps.h"

namespace feedline {

inline std::vector<Step> random_steps(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  const auto share = [&] { return random() % 4 ? random() % 1024 / 1023.0 : random() % 2; };
  std::vector<Step> steps;
  while (steps.size() < count) {
    const int sign = random() % 2 ? 1 : -1, exponent = random() % 4 ? random() % 4 : random() % 54;
    const double amount = sign * std::ldexp(share(), exponent);
    const double kind = random() % (static_cast<int>(Kind::kErase) + 1), first = random() % 2 ? share() : random() % 4;
    if (const Step step{kind, amount, {first, share(), share(), share()}}; is_valid(step)) steps.push_back(step);
  }
  return steps;
}

}  // namespace feedline
