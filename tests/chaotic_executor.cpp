// The CPU executor, with every choice that a thread is free to make left to chance. The kernels are the product's.
#include <random>

#include "native/executor.cpp"

namespace {

struct Chaos final : Choices {
  explicit Chaos(unsigned seed) : random(seed) {}

  std::pair<int, u64> rank(int, u64) override { return {0, random()}; }
  bool goes_on_with_stream() override { return false; }
  void before_operation() override {
    if (random() % 32 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 200));
  }
  bool may_share(bool) override { return true; }
  bool runs_in_chunks(bool) override { return random() % 4 != 0; }
  int chunk_size(const Step& step, int) override { return 1 + step.size() / 256 + random() % 16; }
  void order_chunks(std::vector<int>& order) override { std::shuffle(order.begin(), order.end(), random); }

  std::mt19937 random;
};

}  // namespace

API void* start_chaotic(int threads, unsigned seed) {
  return new Executor(threads, [=](int thread) { return new Chaos(seed * 1024 + thread); });
}
