// Tensors in this process's GPU memory, shared by CUDA IPC.
#include <cuda_runtime.h>

#include <chrono>
#include <future>
#include <vector>

#include "tests/client/calls.h"

namespace sidewarp {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class GpuMemoryTest : public testing::Test {
 protected:
  static constexpr int64_t kBytes = 4096;

  void SetUp() override {
    if (cudaMalloc(&memory_, kBytes) != cudaSuccess) GTEST_SKIP() << "there is no NVIDIA GPU";
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
    ASSERT_EQ(cudaMallocHost(&pinned_ids_, 2 * sizeof(int32_t)), cudaSuccess);
  }
  void TearDown() override {
    if (memory_ == nullptr) return;
    cudaStreamDestroy(stream_);
    cudaFreeHost(pinned_ids_);
    cudaFree(memory_);
  }

  // The ids and the result are both on the GPU, and the ids get there only once `gate` opens.
  Future<LookupResult> StartPair(const Client& client, const Tensor& shared, int a, int b,
                                 std::future<void>& gate) {
    pinned_ids_[0] = a;
    pinned_ids_[1] = b;
    cudaLaunchHostFunc(stream_, [](void* g) { static_cast<std::future<void>*>(g)->wait(); }, &gate);
    cudaMemcpyAsync(memory_ + 256, pinned_ids_, 8, cudaMemcpyHostToDevice, stream_);
    LookupRequest request = PairLookup(0, 0);
    request.ids = *shared.View(DType::kInt32, {2});
    request.out = *shared.View(DType::kFloat32, {1, 2}, 256);
    return client.StartLookup(request,
                              {.timeout = std::chrono::seconds(20), .cuda_stream = stream_});
  }

  void ExpectPair(const Client& client, const Tensor& shared, int a, int b) {
    std::promise<void> open;
    std::future<void> gate = open.get_future();
    Future<LookupResult> future = StartPair(client, shared, a, b, gate);
    EXPECT_FALSE(future.WaitFor(std::chrono::milliseconds(50)));
    open.set_value();
    const absl::StatusOr<LookupResult> result = future.Get();
    cudaStreamSynchronize(stream_);
    SW_ASSERT_OK(result);
    EXPECT_TRUE(result->out.on_gpu());
    float out[2] = {};
    ASSERT_EQ(cudaMemcpy(out, memory_ + 512, sizeof out, cudaMemcpyDeviceToHost), cudaSuccess);
    EXPECT_THAT(out, ElementsAre(a + b, -a - b));
  }

  char* memory_ = nullptr;
  int32_t* pinned_ids_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

TEST_F(GpuMemoryTest, CallsFollowTheCallersStreamAndOutliveARestart) {
  ServerProcess server({"--allow-cuda-ipc"}, "cuda:0");
  for (const Transport transport : {Transport::kUnary, Transport::kGrpc, Transport::kLane}) {
    const Client client = *Client::Connect(server.unix_address(), {.transport = transport});
    const absl::StatusOr<Tensor> shared = client.ShareGpuMemory(memory_ + 256, DType::kBool, {512});
    SW_ASSERT_OK(shared);
    ExpectPair(client, *shared, 1, static_cast<int>(transport));
    if (transport != Transport::kLane) continue;
    server.Kill();
    server.Start();
    ASSERT_TRUE(Eventually([&] { return client.GetStatus().ok(); }));
    ExpectPair(client, *shared, 6, 7);
  }
}

TEST_F(GpuMemoryTest, RefusalsSayWhy) {
  const ServerProcess server({}, "cuda:0");
  const Client client = *Client::Connect(server.unix_address());
  EXPECT_THAT(client.ShareGpuMemory(memory_, DType::kBool, {kBytes}).status().message(),
              HasSubstr("--allow-cuda-ipc"));
  EXPECT_THAT(client.ShareGpuMemory(memory_, DType::kBool, {1 << 30}).status().message(),
              HasSubstr("the allocation ends after"));
  char on_host = 0;
  EXPECT_THAT(client.ShareGpuMemory(&on_host, DType::kBool, {1}).status().message(),
              HasSubstr("cudaMalloc"));
}

}  // namespace
}  // namespace sidewarp
