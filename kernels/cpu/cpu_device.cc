#include "kernels/cpu/cpu_device.h"

#include <chrono>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "hwy/targets.h"
#include "hwy/timer.h"
#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/lookup/lookup.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/cpu/update/update.h"
#include "sidewarp/host_limits.h"

namespace sidewarp::kernels::cpu {
namespace {

// Work is done by the time its call returns, so an event is only a time.
class CpuEvent final : public Event {
 public:
  void Stamp() { time_ = std::chrono::steady_clock::now(); }

  absl::StatusOr<bool> Reached() override { return true; }
  absl::StatusOr<std::chrono::nanoseconds> Since(const Event& earlier) const override {
    return time_ - static_cast<const CpuEvent&>(earlier).time_;
  }

 private:
  std::chrono::steady_clock::time_point time_;
};

class CpuStream final : public Stream {
 public:
  absl::Status Copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }
  absl::Status Record(Event& event) override {
    static_cast<CpuEvent&>(event).Stamp();
    return absl::OkStatus();
  }
  absl::Status Wait(const Event&) override { return absl::OkStatus(); }
  absl::Status Synchronize() override { return absl::OkStatus(); }
  void* native_handle() const override { return nullptr; }
};

DeviceInfo Describe(int threads) {
  char brand[100];
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;  // The best is the lowest bit.
  return {.model = hwy::platform::GetCpuString(brand) ? brand : "CPU",
          .backend = "cpu",
          .reason = absl::StrCat(threads, " thread(s) with ", hwy::TargetName(usable & -usable),
                                 " vectors"),
          .is_host = true,
          .free_memory_bytes = UsableHostMemory(),
          .flops_per_second = 5e10 * threads,
          .bytes_per_second = 5e9 * threads};
}

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads)
      : pool_(threads),
        info_(Describe(threads)),
        attention_(MakeAttention(pool_)),
        paged_attention_(MakePagedAttention(pool_)),
        lookup_(MakeLookup(pool_)),
        update_(MakeUpdate(pool_)),
        rows_(MakeRows()) {}

  const DeviceInfo& info() const override { return info_; }
  absl::StatusOr<Allocation> Allocate(size_t bytes) override { return MapHostMemory(bytes); }
  absl::StatusOr<Allocation> RegisterHostMemory(void* data, size_t bytes) override {
    return Allocation(data, bytes, nullptr);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override {
    return std::make_unique<CpuStream>();
  }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent(Event::Kind) override {
    return std::make_unique<CpuEvent>();
  }
  AttentionKernel& attention() override { return *attention_; }
  PagedAttentionKernel& paged_attention() override { return *paged_attention_; }
  LookupKernel& lookup() override { return *lookup_; }
  UpdateKernel& update() override { return *update_; }
  RowsKernel& rows() override { return *rows_; }

 private:
  ThreadPool pool_;
  const DeviceInfo info_;
  const std::unique_ptr<AttentionKernel> attention_;
  const std::unique_ptr<PagedAttentionKernel> paged_attention_;
  const std::unique_ptr<LookupKernel> lookup_;
  const std::unique_ptr<UpdateKernel> update_;
  const std::unique_ptr<RowsKernel> rows_;
};

}  // namespace

std::unique_ptr<Device> OpenDevice(int threads) { return std::make_unique<CpuDevice>(threads); }

}  // namespace sidewarp::kernels::cpu
