#include "tests/kernels/emulator/device.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/cuda/mma/kernels.h"
#include "tests/kernels/emulator/primitives.h"
// The primitives come before the kernel that is written on them.
#include "kernels/cuda/mma/block.h"

namespace sidewarp::testing::emulator {
namespace {

namespace mma = kernels::mma;

template <class C>
void RunAttend(const mma::Arguments& arguments, const mma::Grid& grid) {
  static_assert(sizeof(mma::Shared<C>) <= mma::kMaxSharedBytes);
  RunGrid(grid.blocks, grid.cluster_blocks, C::kThreads, sizeof(mma::Shared<C>),
          [&](std::byte* shared) { mma::Attend(arguments, mma::As<mma::Shared<C>>(shared)); });
}

void RunAppend(const mma::Arguments& arguments, const mma::Grid& grid) {
  RunGrid(grid.blocks, grid.cluster_blocks, mma::kAppendThreads, sizeof(mma::Segment),
          [&](std::byte* shared) { mma::AppendOnly(arguments, mma::As<mma::Segment>(shared)); });
}

template <size_t... kIndex>
constexpr auto AllKernels(std::index_sequence<kIndex...>) {
  return std::array{RunAttend<mma::Config<kIndex>>..., RunAppend};
}

mma::Backend MakeBackend() {
  auto scratch = std::make_unique<mma::Scratch>();
  std::ranges::fill(scratch->partials, NAN);
  mma::Backend backend = {.scratch = scratch.get(), .max_cluster_blocks = mma::kMaxClusterBlocks};
  backend.launch = [owned = std::move(scratch)](const mma::Upload& upload, const mma::Grid& grid,
                                                const mma::Arguments& arguments, kernels::Stream&) {
    std::copy_n(upload.from, upload.bytes, upload.to);
    mma::Arguments sent;
    std::memset(&sent, 0xFF, sizeof sent);
    std::memcpy(&sent, &arguments, grid.argument_bytes);
    AllKernels(std::make_index_sequence<mma::kTilings.size()>())[grid.kernel](sent, grid);
    return absl::OkStatus();
  };
  return backend;
}

class EmulatedDevice final : public kernels::Device {
 public:
  explicit EmulatedDevice(std::unique_ptr<Device> cpu) : cpu_(std::move(cpu)), info_(cpu_->info()) {
    info_.backend = "cuda";
  }

  const kernels::DeviceInfo& info() const override { return info_; }
  absl::StatusOr<kernels::Allocation> Allocate(size_t bytes) override {
    return cpu_->Allocate(bytes);
  }
  absl::StatusOr<kernels::Allocation> RegisterHostMemory(void* data, size_t bytes) override {
    return cpu_->RegisterHostMemory(data, bytes);
  }
  absl::StatusOr<std::unique_ptr<kernels::Stream>> CreateStream() override {
    return cpu_->CreateStream();
  }
  absl::StatusOr<std::unique_ptr<kernels::Event>> CreateEvent(kernels::Event::Kind kind) override {
    return cpu_->CreateEvent(kind);
  }

  kernels::AttentionKernel& attention() override { return *attention_; }
  kernels::PagedAttentionKernel& paged_attention() override { return *paged_attention_; }
  kernels::LookupKernel& lookup() override { return cpu_->lookup(); }
  kernels::UpdateKernel& update() override { return cpu_->update(); }
  kernels::RowsKernel& rows() override { return cpu_->rows(); }

 private:
  const std::unique_ptr<Device> cpu_;
  kernels::DeviceInfo info_;
  const std::unique_ptr<kernels::AttentionKernel> attention_ = mma::MakeAttention(MakeBackend());
  const std::unique_ptr<kernels::PagedAttentionKernel> paged_attention_ =
      mma::MakePagedAttention(MakeBackend());
};

}  // namespace

std::unique_ptr<kernels::Device> MakeDevice(std::unique_ptr<kernels::Device> cpu) {
  return std::make_unique<EmulatedDevice>(std::move(cpu));
}

}  // namespace sidewarp::testing::emulator
