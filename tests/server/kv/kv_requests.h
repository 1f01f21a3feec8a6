// Requests on KV caches, and a fixture that sends them.
#ifndef SIDEWARP_TESTS_SERVER_KV_KV_REQUESTS_H_
#define SIDEWARP_TESTS_SERVER_KV_KV_REQUESTS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "sidewarp/shape.h"
#include "sidewarp/v1/call.pb.h"
#include "tests/support/test_services.h"

namespace sidewarp::testing {

v1::KvCacheSpec SpecOf(int layers, int kv_heads, int head_dim, v1::DataType dtype);

v1::CallRequest CreateRequest(const v1::KvCacheSpec& spec, std::string_view device = "");
v1::CallRequest ForkRequest(std::string_view id);
v1::CallRequest TruncateRequest(std::string_view id, int64_t length,
                                std::optional<int> layer = std::nullopt);
v1::CallRequest DescribeRequest(std::string_view id);
v1::CallRequest CloseRequest(std::string_view id);
v1::CallRequest ExportRequest(std::string_view id, int layer = 0);

struct StepOf {
  std::string_view id;
  int64_t length = 0;
  int64_t queries = 0;
  int64_t new_tokens = 0;
};

// Causal, and still without its tensors.
v1::CallRequest AttendRequest(int layer, const std::vector<StepOf>& steps);

void SetTensor(v1::Tensor& tensor, DType dtype, const Shape& shape,
               std::span<const std::byte> bytes);
std::vector<float> FloatsOf(const v1::Tensor& tensor);
absl::Status ErrorOf(const v1::CallResponse& response);

// Two devices, at most kMaxCaches caches. In the end it checks that nothing is left of any.
class KvFixture : public ::testing::Test {
 protected:
  static constexpr size_t kMaxCaches = 20;
  static constexpr size_t kMaxLayers = 2000;
  static constexpr size_t kMaxPageHolds = 400;

  void TearDown() override;

  v1::CallResponse Send(const v1::CallRequest& request);
  absl::Status Try(const v1::CallRequest& request) { return ErrorOf(Send(request)); }
  // These expect success. Caches are made on the first device.
  v1::CallResponse Must(const v1::CallRequest& request);
  std::string Create(const v1::KvCacheSpec& spec);
  std::string Fork(std::string_view id);
  v1::KvCacheInfo Describe(std::string_view id);

  size_t used_pages() { return services_.kv_usage().used_pages; }

  TestServices services_{
      2, {}, {.caches = kMaxCaches, .layers = kMaxLayers, .page_holds = kMaxPageHolds}};
};

}  // namespace sidewarp::testing

#endif  // SIDEWARP_TESTS_SERVER_KV_KV_REQUESTS_H_
