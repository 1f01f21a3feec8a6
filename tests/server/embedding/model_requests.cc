#include "tests/server/embedding/model_requests.h"

#include <cmath>
#include <utility>

#include "sidewarp/narrow_float.h"
#include "sidewarp/status_macros.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/test_call.h"

namespace sidewarp::testing {
namespace {

void SetIdList(const std::vector<int64_t>& ids, v1::Tensor& tensor) {
  tensor.set_dtype(v1::DATA_TYPE_INT64);
  tensor.add_shape(std::ssize(ids));
  tensor.set_data(BytesOf(ids));
}

void SetConstantRows(int64_t rows, float value, v1::Tensor& tensor) {
  tensor.set_dtype(v1::DATA_TYPE_FLOAT32);
  tensor.add_shape(rows);
  tensor.add_shape(TestServices::kDim);
  tensor.set_data(BytesOf(std::vector<float>(rows * TestServices::kDim, value)));
}

}  // namespace

absl::StatusOr<int64_t> LoadModel(const TestServices& services,
                                  const server::embedding::LoadRequest& request,
                                  const std::string& data, size_t piece_bytes) {
  server::embedding::ModelStore& models = services.get().models;
  SW_ASSIGN_OR_RETURN(auto builder, server::embedding::ModelBuilder::Start(request, models));
  for (size_t at = 0; at < data.size(); at += piece_bytes) {
    const std::string piece = data.substr(at, piece_bytes);
    SW_RETURN_IF_ERROR(builder.Append(std::as_bytes(std::span(piece))));
  }
  SW_ASSIGN_OR_RETURN(auto model, std::move(builder).Finish());
  SW_ASSIGN_OR_RETURN(const auto versions,
                      models.Publish(std::move(model), /*keep_previous=*/true));
  return versions.serving->version;
}

absl::StatusOr<int64_t> LoadConstant(const TestServices& services, const std::string& model,
                                     float value, int64_t rows) {
  return LoadModel(services, {model, {{"t", DType::kFloat32, rows, TestServices::kDim}}},
                   BytesOf(std::vector<float>(rows * TestServices::kDim, value)));
}

v1::CallRequest UpsertOf(const std::vector<int64_t>& ids, float value, const std::string& token) {
  v1::CallRequest request;
  v1::UpsertRequest& upsert = *request.mutable_upsert();
  upsert.set_model("m");
  upsert.set_table("t");
  upsert.set_token(token);
  SetIdList(ids, *upsert.mutable_ids());
  SetConstantRows(std::ssize(ids), value, *upsert.mutable_rows());
  return request;
}

v1::CallRequest DecrementOf(int64_t id, const std::string& token) {
  v1::CallRequest request;
  v1::UpdateRequest& update = *request.mutable_update();
  update.set_model("m");
  update.add_features("t");
  update.set_token(token);
  update.set_optimizer(v1::OPTIMIZER_SGD);
  update.set_lr(1);
  SetIdList({id}, *update.mutable_ids());
  SetIdList({1}, *update.mutable_lengths());
  SetConstantRows(1, 1, *update.mutable_grads());
  return request;
}

std::vector<float> FloatsOf(const v1::LookupResponse& response) {
  const std::string bytes(response.out().data());
  return DecodeFloats(std::as_bytes(std::span(bytes)), DType::kFloat32);
}

float SumOfRows(const TestServices& services, const std::vector<int32_t>& ids) {
  const std::vector<float> sums = FloatsOf(TestCall(services, OneBagLookup(ids)).Await().lookup());
  return sums.empty() ? NAN : sums[0];
}

bool ExportedData::Describe(std::span<const TableSpec> specs) {
  tables.assign(specs.begin(), specs.end());
  if (on_describe) on_describe();
  return true;
}

bool ExportedData::Send(std::string bytes) {
  data += bytes;
  return true;
}

}  // namespace sidewarp::testing
