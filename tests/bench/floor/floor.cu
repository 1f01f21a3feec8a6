// Prints the median microseconds of the cheapest possible served call: one process asks through
// shared memory, another launches a kernel, and the kernel moves 12 KiB in place and answers
// itself.

#include <cuda_runtime.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRounds = 5000;
constexpr int kThreads = (12 << 10) / sizeof(float4);

struct Shared {
  alignas(256) std::atomic<int> question;
  alignas(256) volatile int answer;
  alignas(256) float4 from[kThreads];
  float4 to[kThreads];
};

__global__ void Move(Shared* shared, int round) {
  shared->to[threadIdx.x] = shared->from[threadIdx.x];
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) shared->answer = round;
}

// Never yields, for this is the floor. Gives up if the other process has failed.
template <class Done>
void Await(Done done) {
  const auto limit = Clock::now() + std::chrono::seconds(30);
  for (unsigned polls = 1; !done(); ++polls) {
    if (polls % 65536 == 0 && Clock::now() > limit) std::exit(1);
  }
}

int Serve(Shared* shared) {
  if (cudaHostRegister(shared, sizeof *shared, cudaHostRegisterMapped) != cudaSuccess) return 1;
  for (int round = 1; round <= kRounds; ++round) {
    Await([&] { return shared->question == round; });
    Move<<<1, kThreads>>>(shared, round);
  }
  return cudaDeviceSynchronize() == cudaSuccess ? 0 : 1;
}

}  // namespace

int main() {
  void* memory =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return 1;
  auto* shared = static_cast<Shared*>(memory);
  const pid_t server = fork();
  if (server == 0) return Serve(shared);

  std::vector<double> micros;
  for (int round = 1; round <= kRounds; ++round) {
    const auto start = Clock::now();
    shared->question = round;
    Await([&] { return shared->answer == round; });
    micros.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  int status = 1;
  if (waitpid(server, &status, 0) != server || status != 0) return 1;
  std::ranges::sort(micros);
  std::printf("%.2f\n", micros[micros.size() / 2]);
  return 0;
}
