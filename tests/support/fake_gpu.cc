#include "tests/support/fake_gpu.h"

#include <cstring>

#include "kernels/open_device.h"

namespace sidewarp::testing {

class FakeGpu::Event final : public kernels::Event {
 public:
  explicit Event(const FakeGpu& gpu) : gpu_(gpu) {}

  absl::StatusOr<bool> Reached() override {
    if (gpu_.broken_) return absl::InternalError("an illegal memory access was encountered");
    return !gpu_.stalled_;
  }
  absl::StatusOr<std::chrono::nanoseconds> Since(const kernels::Event&) const override {
    return std::chrono::microseconds(1);
  }

 private:
  const FakeGpu& gpu_;
};

class FakeGpu::Stream final : public kernels::Stream {
 public:
  explicit Stream(FakeGpu& gpu) : gpu_(gpu) {}

  absl::Status Copy(void* to, const void* from, size_t bytes) override {
    ++gpu_.copies_;
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }
  absl::Status Record(kernels::Event&) override { return absl::OkStatus(); }
  absl::Status Wait(const kernels::Event&) override { return absl::OkStatus(); }
  absl::Status Synchronize() override { return absl::OkStatus(); }
  void* native_handle() const override { return nullptr; }

 private:
  FakeGpu& gpu_;
};

FakeGpu::FakeGpu() : cpu_(kernels::OpenDevice({}, /*cpu_threads=*/1).value()), info_(cpu_->info()) {
  info_.is_host = false;
}

absl::StatusOr<std::unique_ptr<kernels::Stream>> FakeGpu::CreateStream() {
  return std::make_unique<Stream>(*this);
}

absl::StatusOr<std::unique_ptr<kernels::Event>> FakeGpu::CreateEvent(kernels::Event::Kind) {
  return std::make_unique<Event>(*this);
}

}  // namespace sidewarp::testing
