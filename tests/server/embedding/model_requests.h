// Loads, writes and exports on TestServices. Tables have its dim, and are float32.
#ifndef SIDEWARP_TESTS_SERVER_EMBEDDING_MODEL_REQUESTS_H_
#define SIDEWARP_TESTS_SERVER_EMBEDDING_MODEL_REQUESTS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/embedding/model_builder.h"
#include "server/embedding/model_export.h"
#include "tests/support/test_services.h"

namespace sidewarp::testing {

// Sends `data` in pieces of `piece_bytes`, and returns the version.
absl::StatusOr<int64_t> LoadModel(const TestServices& services,
                                  const server::embedding::LoadRequest& request,
                                  const std::string& data, size_t piece_bytes = 1 << 20);
// Table "t", with `value` in every element.
absl::StatusOr<int64_t> LoadConstant(const TestServices& services, const std::string& model,
                                     float value, int64_t rows = TestServices::kRows);

// These two are for table "t" of model "m". The update takes 1 from each element of `id`'s row.
v1::CallRequest UpsertOf(const std::vector<int64_t>& ids, float value,
                         const std::string& token = "");
v1::CallRequest DecrementOf(int64_t id, const std::string& token = "");

std::vector<float> FloatsOf(const v1::LookupResponse& response);
// The first element of the sum of `ids`' rows.
float SumOfRows(const TestServices& services, const std::vector<int32_t>& ids);

struct ExportedData final : server::embedding::ExportSink {
  bool cancelled() const override { return false; }
  bool Describe(std::span<const TableSpec> specs) override;
  bool Send(std::string bytes) override;

  std::function<void()> on_describe;
  std::vector<TableSpec> tables;
  std::string data;
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_SERVER_EMBEDDING_MODEL_REQUESTS_H_
