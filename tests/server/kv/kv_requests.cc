#include "tests/server/kv/kv_requests.h"

#include <chrono>

#include "sidewarp/narrow_float.h"
#include "tests/support/test_call.h"

namespace sidewarp::testing {

v1::KvCacheSpec SpecOf(int layers, int kv_heads, int head_dim, v1::DataType dtype) {
  v1::KvCacheSpec spec;
  spec.set_layers(layers);
  spec.set_kv_heads(kv_heads);
  spec.set_head_dim(head_dim);
  spec.set_dtype(dtype);
  return spec;
}

v1::CallRequest CreateRequest(const v1::KvCacheSpec& spec, std::string_view device) {
  v1::CallRequest request;
  *request.mutable_create_kv_cache()->mutable_spec() = spec;
  request.mutable_create_kv_cache()->set_device(device);
  return request;
}

v1::CallRequest ForkRequest(std::string_view id) {
  v1::CallRequest request;
  request.mutable_fork_kv_cache()->set_id(id);
  return request;
}

v1::CallRequest TruncateRequest(std::string_view id, int64_t length, std::optional<int> layer) {
  v1::CallRequest request;
  request.mutable_truncate_kv_cache()->set_id(id);
  request.mutable_truncate_kv_cache()->set_length(length);
  if (layer) request.mutable_truncate_kv_cache()->set_layer(*layer);
  return request;
}

v1::CallRequest DescribeRequest(std::string_view id) {
  v1::CallRequest request;
  request.mutable_describe_kv_cache()->set_id(id);
  return request;
}

v1::CallRequest CloseRequest(std::string_view id) {
  v1::CallRequest request;
  request.mutable_close_kv_cache()->set_id(id);
  return request;
}

v1::CallRequest ExportRequest(std::string_view id, int layer) {
  v1::CallRequest request;
  request.mutable_export_kv_cache()->set_id(id);
  request.mutable_export_kv_cache()->set_layer(layer);
  return request;
}

v1::CallRequest AttendRequest(int layer, const std::vector<StepOf>& steps) {
  v1::CallRequest request;
  v1::AttendKvCacheRequest& attend = *request.mutable_attend_kv_cache();
  attend.set_layer(layer);
  attend.mutable_attention()->set_causal(true);
  for (const StepOf& step : steps) {
    v1::KvStep& message = *attend.add_steps();
    message.set_id(step.id);
    message.set_length(step.length);
    message.set_queries(step.queries);
    message.set_new_tokens(step.new_tokens);
  }
  return request;
}

void SetTensor(v1::Tensor& tensor, DType dtype, const Shape& shape,
               std::span<const std::byte> bytes) {
  tensor.set_dtype(static_cast<v1::DataType>(dtype));
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  tensor.set_data(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

std::vector<float> FloatsOf(const v1::Tensor& tensor) {
  const std::string bytes(tensor.data());
  if (bytes.empty()) return {};
  return DecodeFloats(std::as_bytes(std::span(bytes)), static_cast<DType>(tensor.dtype()));
}

absl::Status ErrorOf(const v1::CallResponse& response) {
  return {static_cast<absl::StatusCode>(response.error().code()), response.error().message()};
}

void KvFixture::TearDown() {
  services_.AdvanceLeases(std::chrono::days(1));
  for (const int gpu : {0, 1}) {
    EXPECT_EQ(services_.kv_usage(gpu).caches, 0);
    EXPECT_EQ(services_.kv_usage(gpu).free_pages, TestServices::kPages);
  }
  EXPECT_EQ(services_.call_bytes_in_use(), 0);
}

v1::CallResponse KvFixture::Send(const v1::CallRequest& request) {
  return TestCall(services_, request).Await();
}

v1::CallResponse KvFixture::Must(const v1::CallRequest& request) {
  v1::CallResponse response = Send(request);
  EXPECT_EQ(ErrorOf(response), absl::OkStatus());
  return response;
}

std::string KvFixture::Create(const v1::KvCacheSpec& spec) {
  return std::string(Must(CreateRequest(spec, "gpu0")).create_kv_cache().cache().id());
}

std::string KvFixture::Fork(std::string_view id) {
  return std::string(Must(ForkRequest(id)).fork_kv_cache().cache().id());
}

v1::KvCacheInfo KvFixture::Describe(std::string_view id) {
  return Must(DescribeRequest(id)).describe_kv_cache().cache();
}

}  // namespace sidewarp::testing
