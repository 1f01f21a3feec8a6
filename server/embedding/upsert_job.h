// An admitted upsert.
#ifndef SIDEWARP_SERVER_EMBEDDING_UPSERT_JOB_H_
#define SIDEWARP_SERVER_EMBEDDING_UPSERT_JOB_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/base/tensor.h"
#include "server/embedding/write_job.h"

namespace sidewarp::server::embedding {

inline constexpr std::string_view kUpsertOp = "upsert";

struct UpsertRequest {
  WriteTarget target;
  std::string_view table;
  Tensor ids, rows;
};

// It works on copies of the request's tensors, which the client could change between the check, the
// disk and the device. They are made in its turn, off the transport's thread.
class UpsertJob final : public WriteJob {
 public:
  static absl::StatusOr<std::unique_ptr<UpsertJob>> Admit(UpsertRequest& request,
                                                          const ModelStore& models);

  absl::Status Launch(std::span<const std::unique_ptr<Job>> batch, const kernels::PlanMemory& plan,
                      kernels::Stream& stream) const override;

 private:
  bool InputsReady() const override;
  absl::Status Apply() override;

  absl::Status CheckTensors() const;
  absl::Status CopyIds();
  absl::Status CopyRows();
  absl::Status CheckRowNumbers();
  absl::Status FindRowsOfKeys();

  Table* table_ = nullptr;
  Tensor sent_ids_, sent_rows_;
  std::span<int64_t> ids_;
  std::span<int64_t> rows_;  // Where each id goes, or kNoRow if it comes again later.
  std::span<std::byte> data_;
  kernels::RowsProblem problem_;
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_UPSERT_JOB_H_
