// Threads that decode into one batch, for ThreadSanitizer: threads ROUNDS FILE...
// As in the loader, two jobs are open at once, helpers come late or not at all, and the program ends under them.
#include <set>
#include <thread>

#include "file.h"
#include "harness.h"
#include "job.h"

namespace feedline {
namespace {

constexpr size_t kSide = 20;
constexpr Size kArraySize{40, 30};
constexpr Draws kDraws{1, 0.3, 0.6, {{0.4, 0.3}}};

// Each file as a path, as bytes and cut short, among arrays and names that lead to no file.
std::vector<Input> inputs_of(std::span<char*> paths) {
  static auto& held = *new std::vector<Buffer>(paths.size());  // Never freed: threads outlive `main`.
  std::vector<Input> inputs{std::string("/"), std::string(paths[0]) + ".missing", Bytes{}};
  for (size_t i = 0; i < paths.size(); ++i) {
    const Bytes data = read_file(paths[i], held[i]);
    inputs.insert(inputs.end(), {std::string(paths[i]), data, data.first(data.size() * 3 / 4)});
    if (data.size() >= 3 * kArraySize.width * kArraySize.height) {
      inputs.push_back(Array{data.data(), kArraySize, i % 2 == 0});
    }
  }
  return inputs;
}

Settings settings_of(int round) {
  const Framing framing{static_cast<Crop>(round % 3), {kSide, kSide}, 0, 0.75, 1.33};
  const Format format{static_cast<Dtype>(round % 4), {0.1f, 0.2f, 0.3f}, {-1, 0, 1}};
  return {framing, format, true, true, 20'000, round % 5 && avx2_kernels() ? avx2_kernels() : &portable_kernels()};
}

struct Task {
  Task(const std::vector<Input>& inputs, const Settings& settings)
      : batch(inputs.size() * 3 * kSide * kSide * item_size(settings.format.dtype)),
        job(inputs, std::vector(inputs.size(), kDraws), settings,
            settings.framing.crop == Crop::kNone ? nullptr : batch.data()) {}

  std::vector<uint8_t> batch;
  Job job;
};

void compare(Task& shared, Task& alone) {
  check(shared.batch == alone.batch, "many threads fill the batch as one does");
  for (size_t i = 0; i < alone.job.results().size(); ++i) {
    const Result &a = shared.job.results()[i], &b = alone.job.results()[i];
    check(a.outcome == b.outcome && a.error == b.error && a.pixels == b.pixels, "many threads give one's results");
  }
}

}  // namespace
}  // namespace feedline

int main(int count, char** arguments) {
  using namespace feedline;
  check(count > 2, "the arguments are ROUNDS FILE...");
  const int rounds = std::stoi(arguments[1]);
  const std::vector<Input> inputs = inputs_of({arguments + 2, arguments + count});

  std::set<Outcome> outcomes;
  for (int round = 0; round < rounds; ++round) {
    Task first(inputs, settings_of(round)), second(inputs, settings_of(round)), alone(inputs, settings_of(round));
    {
      std::vector<std::jthread> helpers;
      for (int i = 0; i < 2 + round % 5; ++i) {
        helpers.emplace_back([&, i] { (i % 2 ? first : second).job.run(), (i % 2 ? second : first).job.run(); });
      }
      first.job.run();
    }
    alone.job.run();
    compare(first, alone);
    compare(second, alone);
    for (const Result& result : alone.job.results()) outcomes.insert(result.outcome);
  }
  for (const Outcome outcome :
       {Outcome::kDone, Outcome::kUnsupported, Outcome::kUnreadable, Outcome::kTruncated, Outcome::kOversized}) {
    check(outcomes.contains(outcome), "the files lead to every outcome");
  }

  static Task& abandoned = *new Task(inputs, settings_of(1));
  for (int i = 0; i < 4; ++i) std::thread([] { abandoned.job.run(); }).detach();
  std::printf("%d rounds of %zu images passed.\n", rounds, inputs.size());
}
