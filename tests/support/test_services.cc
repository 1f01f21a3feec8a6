#include "tests/support/test_services.h"

#include <chrono>
#include <thread>
#include <utility>

#include "absl/log/check.h"
#include "server/embedding/model_builder.h"
#include "server/embedding/recovery.h"
#include "server/transport/messages.h"

namespace sidewarp::testing {
namespace {

void SetInts(const std::vector<int32_t>& values, v1::Tensor& tensor) {
  tensor.set_dtype(v1::DATA_TYPE_INT32);
  tensor.add_shape(std::ssize(values));
  tensor.set_data(std::string_view(reinterpret_cast<const char*>(values.data()),
                                   values.size() * sizeof(int32_t)));
}

}  // namespace

TestServices::TestServices(int gpus, const server::ExecutorOptions& options,
                           const server::kv::StoreLimits& limits,
                           std::unique_ptr<server::storage::DataFolder> folder) {
  std::vector<server::DeviceSetup> devices;
  std::vector<std::string> names;
  for (int i = 0; i < gpus; ++i) {
    auto gpu = std::make_unique<FakeGpu>();
    gpus_.push_back(gpu.get());
    names.push_back("gpu" + std::to_string(i));
    devices.push_back(
        {names.back(), std::move(gpu), kCallBytes, kTableBytes, kPages * kernels::kPageBytes});
  }
  metrics_ = std::make_unique<server::Metrics>(server::kOps, names);
  pool_ = server::DevicePool::Create(std::move(devices), kCallBytes, options, *this).value();
  caches_ =
      std::make_unique<server::kv::CacheStore>(*pool_, limits, [this] { return lease_time(); });
  models_ = std::make_unique<server::embedding::ModelStore>(*pool_, kTableBytes, std::move(folder));
  services_ = std::make_unique<server::Services>(*pool_, *models_, writes_, kept_ids_, *caches_,
                                                 buffers_, *metrics_);

  if (models_->folder() != nullptr) CHECK_OK(server::embedding::RecoverModels(*models_));
  if (!models_->List().empty()) return;
  auto builder = server::embedding::ModelBuilder::Start(
                     {"m", {{"t", DType::kFloat32, kRows, kDim}}, "gpu0"}, *models_)
                     .value();
  for (int row = 0; row < kRows; ++row) {
    const std::vector<float> values(kDim, static_cast<float>(row));
    CHECK_OK(builder.Append(std::as_bytes(std::span(values))));
  }
  CHECK_OK(models_->Publish(std::move(builder).Finish().value(), /*keep_previous=*/false));
}

size_t TestServices::call_bytes_in_use() const {
  size_t bytes = pool_->host_arena().used();
  for (const server::PoolMember& member : pool_->members()) bytes += member.call_arena->used();
  return bytes;
}

v1::CallRequest OneBagLookup(const std::vector<int32_t>& ids) {
  v1::CallRequest request;
  v1::LookupRequest& lookup = *request.mutable_lookup();
  lookup.set_model("m");
  lookup.add_features("t");
  SetInts(ids, *lookup.mutable_ids());
  SetInts({static_cast<int32_t>(ids.size())}, *lookup.mutable_lengths());
  return request;
}

bool Eventually(const std::function<bool()>& condition) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > limit) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  return true;
}

}  // namespace sidewarp::testing
