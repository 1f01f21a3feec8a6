// An admitted export of one layer's keys and values.
#ifndef SIDEWARP_SERVER_KV_EXPORT_JOB_H_
#define SIDEWARP_SERVER_KV_EXPORT_JOB_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/engine/job.h"
#include "server/kv/cache_store.h"
#include "server/kv/copies.h"

namespace sidewarp::server::kv {

inline constexpr std::string_view kExportOp = "kv_export";

// proto/sidewarp/v1/kv_cache.proto explains each field.
struct ExportRequest {
  CacheId id = {};
  int32_t layer = 0;
  std::optional<int64_t> start, end;
  Destination k, v;
};

struct ExportResult {
  Tensor k, v;
  int64_t start = 0;
};

class ExportJob final : public Job {
 public:
  static absl::StatusOr<std::unique_ptr<ExportJob>> Admit(const ExportRequest& request,
                                                          CacheStore& store,
                                                          const DevicePool& pool);

  absl::Status Launch(std::span<const std::unique_ptr<Job>> batch, const kernels::PlanMemory& plan,
                      kernels::Stream& stream) const override;
  int64_t CountPieces() const override;
  absl::Status LaunchPieces(int64_t begin, int64_t end, const kernels::PlanMemory& plan,
                            kernels::Stream& stream) const override;

  // REQUIRES: the engine has handed the job back with an OK status.
  ExportResult TakeResult();

 private:
  Shape ShapeOf(int32_t dim) const { return {copy_.end - copy_.start, copy_.layout.kv_heads, dim}; }

  CacheStore::Claim claim_;
  TokenCopy copy_;
  Workspace::Part k_ = 0, v_ = 0;
};

}  // namespace sidewarp::server::kv

#endif  // SIDEWARP_SERVER_KV_EXPORT_JOB_H_
