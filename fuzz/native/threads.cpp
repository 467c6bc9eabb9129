// Threads that decode into one batch, for ThreadSanitizer: threads ROUNDS FILE...
// As in the loader, two jobs are open at once, helpers come late or not at all, and the program ends under them.
#include <set>
#include <thread>

#include "file.h"
#include "harness.h"
#include "job.h"
#include "random_steps.h"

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

// Each image has two records.
struct Task {
  Task(const std::vector<Input>& inputs, int round) : records(2 * inputs.size()), has_batch(round % 5 > 0) {
    std::vector<Image> images;
    for (size_t i = 0; i < inputs.size(); ++i) images.push_back({inputs[i], {i, inputs.size() + i}});
    const Framing framing{static_cast<Crop>(round % 5), {kSide, kSide}, 0, 0.75, 1.33};
    const Format format{static_cast<Dtype>(round % 4), {0.1f, 0.2f, 0.3f}, {-1, 0, 1}};
    const View view{framing, static_cast<Interpolation>((round + 1) % 4), format, {{1, 2, 3}, {40, 50, 60}}};
    batch.resize(records * 3 * kSide * kSide * item_size(format.dtype));
    const Outputs outputs{view, std::vector(records, kDraws), random_steps(round % 3 * records, round),
                          has_batch ? batch.data() : nullptr};
    const Kernels* kernels = round % 3 && avx2_kernels() ? avx2_kernels() : &portable_kernels();
    job.emplace(images, std::vector{outputs}, Settings{true, true, 20'000, kernels});
  }

  const size_t records;
  const bool has_batch;
  std::vector<uint8_t> batch;
  std::optional<Job> job;
};

void compare(Task& shared, Task& alone) {
  check(shared.batch == alone.batch, "many threads fill the batch as one does");
  for (size_t i = 0; i < alone.job->results().size(); ++i) {
    const Result &a = shared.job->results()[i], &b = alone.job->results()[i];
    check(a.outcome == b.outcome && a.error == b.error, "many threads give one's results");
  }
  for (size_t i = 0; i < alone.records && !alone.has_batch; ++i) {
    check(shared.job->loose(0, i).pixels == alone.job->loose(0, i).pixels, "many threads give one's pixels");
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
    Task first(inputs, round), second(inputs, round), alone(inputs, round);
    {
      std::vector<std::jthread> helpers;
      for (int i = 0; i < 2 + round % 5; ++i) {
        helpers.emplace_back([&, i] { (i % 2 ? first : second).job->run(), (i % 2 ? second : first).job->run(); });
      }
      first.job->run();
    }
    alone.job->run();
    compare(first, alone);
    compare(second, alone);
    for (const Result& result : alone.job->results()) outcomes.insert(result.outcome);
  }
  for (const Outcome outcome :
       {Outcome::kDone, Outcome::kUnsupported, Outcome::kUnreadable, Outcome::kTruncated, Outcome::kOversized}) {
    check(outcomes.contains(outcome), "the files lead to every outcome");
  }

  static Task& abandoned = *new Task(inputs, 1);
  for (int i = 0; i < 4; ++i) std::thread([] { abandoned.job->run(); }).detach();
  std::printf("%d rounds of %zu images passed.\n", rounds, inputs.size());
}
