// The CPU's kernels dressed as a GPU that a test can stall and break.
#ifndef SIDEWARP_TESTS_SUPPORT_FAKE_GPU_H_
#define SIDEWARP_TESTS_SUPPORT_FAKE_GPU_H_

#include <atomic>
#include <memory>

#include "kernels/device.h"

namespace sidewarp::testing {

// Its memory counts as apart from the host's, so large calls are copied. Thread-safe.
class FakeGpu final : public kernels::Device {
 public:
  FakeGpu();

  // While it is stalled, no event is reached.
  void SetStalled(bool stalled) { stalled_ = stalled; }
  // From now on every wait fails, as after a sticky error.
  void Break() { broken_ = true; }
  int copies() const { return copies_; }

  const kernels::DeviceInfo& info() const override { return info_; }
  absl::StatusOr<kernels::Allocation> Allocate(size_t bytes) override {
    return cpu_->Allocate(bytes);
  }
  absl::StatusOr<kernels::Allocation> RegisterHostMemory(void* data, size_t bytes) override {
    return cpu_->RegisterHostMemory(data, bytes);
  }
  absl::StatusOr<std::unique_ptr<kernels::Stream>> CreateStream() override;
  absl::StatusOr<std::unique_ptr<kernels::Event>> CreateEvent(kernels::Event::Kind kind) override;
  kernels::AttentionKernel& attention() override { return cpu_->attention(); }
  kernels::PagedAttentionKernel& paged_attention() override { return cpu_->paged_attention(); }
  kernels::LookupKernel& lookup() override { return cpu_->lookup(); }
  kernels::UpdateKernel& update() override { return cpu_->update(); }
  kernels::RowsKernel& rows() override { return cpu_->rows(); }

 private:
  class Event;
  class Stream;

  const std::unique_ptr<kernels::Device> cpu_;
  kernels::DeviceInfo info_;
  std::atomic<bool> stalled_ = false;
  std::atomic<bool> broken_ = false;
  std::atomic<int> copies_ = 0;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_SUPPORT_FAKE_GPU_H_
