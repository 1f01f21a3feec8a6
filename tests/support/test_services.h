// The server without its transports, on fake GPUs.
#ifndef SIDEWARP_TESTS_SUPPORT_TEST_SERVICES_H_
#define SIDEWARP_TESTS_SUPPORT_TEST_SERVICES_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/transport/services.h"
#include "sidewarp/v1/call.pb.h"
#include "tests/support/fake_gpu.h"

namespace sidewarp::testing {

// Its devices are "gpu0", "gpu1" and so on. Model "m", on the first, has one float32 table "t", in
// which every element of row r is r. With a folder that has models, it has those instead.
class TestServices final : server::ExecutorObserver {
 public:
  static constexpr int kRows = 100;
  static constexpr int kDim = 4;
  static constexpr size_t kCallBytes = size_t{8} << 20;
  static constexpr size_t kTableBytes = size_t{1} << 20;  // On each device, and on the host.
  static constexpr size_t kPages = 48;

  explicit TestServices(int gpus = 1, const server::ExecutorOptions& options = {},
                        const server::kv::StoreLimits& limits = {},
                        std::unique_ptr<server::storage::DataFolder> folder = nullptr);

  const server::Services& get() const { return *services_; }
  FakeGpu& gpu(int index = 0) { return *gpus_[index]; }
  server::Executor& executor(int index = 0) { return *pool_->members()[index].executor; }
  // On the host and on every device.
  size_t call_bytes_in_use() const;
  int failures() const { return failures_; }
  server::kv::Usage kv_usage(int index = 0) { return caches_->UsageOf(pool_->members()[index]); }
  // Nothing else moves the clock of the caches' leases and of kept ids.
  void AdvanceLeases(server::Duration time) { lease_nanos_ += time.count(); }

 private:
  void OnLaunch(std::string_view device,
                std::span<const std::unique_ptr<server::Job>> batch) override {
    metrics_->RecordLaunch(device, batch);
  }
  void OnFailure(std::string_view, const absl::Status&) override { ++failures_; }

  server::Time lease_time() const { return server::Time(server::Duration(lease_nanos_)); }

  std::atomic<int> failures_ = 0;
  std::atomic<int64_t> lease_nanos_ = 0;
  std::vector<FakeGpu*> gpus_;
  std::unique_ptr<server::Metrics> metrics_;
  std::unique_ptr<server::DevicePool> pool_;
  std::unique_ptr<server::embedding::ModelStore> models_;
  server::embedding::KeptIds kept_ids_{[this] { return lease_time(); }};
  server::embedding::WriteQueue writes_;
  std::unique_ptr<server::kv::CacheStore> caches_;
  server::BufferRegistry buffers_;
  std::unique_ptr<server::Services> services_;
};

// One bag of table "t", so every element of its result is the sum of `ids`.
v1::CallRequest OneBagLookup(const std::vector<int32_t>& ids);

// Polls `condition`, and gives up only after a time that no healthy run comes near.
bool Eventually(const std::function<bool()>& condition);

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_SUPPORT_TEST_SERVICES_H_
