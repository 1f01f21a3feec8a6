// Runs the samples of docs/cpp.md, each with what it takes for granted, and aborts if one fails.
// The arguments are pairs of an address in the manual and its stand-in. The last sample, which
// needs a GPU, is only compiled.

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "sidewarp/client.h"

static_assert(SAMPLE_COUNT == 6, "give each sample a function");

namespace {

using sidewarp::Client;
using sidewarp::DType;

std::map<std::string, const char*> stand_ins;

const char* StandIn(const char* address) { return stand_ins.at(address); }

sidewarp::Tensor Filled(float value, DType dtype, const sidewarp::Shape& shape) {
  size_t count = 1;
  for (const int64_t size : shape) count *= size;
  return sidewarp::Tensor::FromFloats(std::vector(count, value), dtype, shape).value();
}

absl::Status FirstLookup() {
#include "sample_0.inc"
  CHECK_EQ(rows.size(), size_t{2} * 32);
  return absl::OkStatus();
}

absl::Status TokensAndTls(const std::string& token) {
#include "sample_1.inc"
  return client.status();
}

absl::Status ManyServers() {
#include "sample_2.inc"
  CHECK_OK(replicas);
  return model.status();
}

absl::Status Writes(const Client& client) {
  const std::vector<int32_t> one = {1};
  sidewarp::LookupRequest request = {.model = "shop",
                                     .features = {"user"},
                                     .ids = sidewarp::Tensor::Borrow(one),
                                     .lengths = sidewarp::Tensor::Borrow(one)};
  const sidewarp::Tensor grads = Filled(1, DType::kFloat32, {1, 32});
#include "sample_3.inc"
  CHECK_OK(model);
  return stepped.status();
}

absl::Status KvCaches(const Client* client) {
  const sidewarp::Tensor q = Filled(1, DType::kBFloat16, {1, 8, 128});
  const sidewarp::Tensor k = Filled(2, DType::kBFloat16, {1, 8, 128});
  const sidewarp::Tensor v = Filled(3, DType::kBFloat16, {1, 8, 128});
#include "sample_4.inc"
  CHECK(std::ranges::equal(result.value().out.bytes(), v.bytes()));
  return absl::OkStatus();
}

[[maybe_unused]] absl::Status GpuMemory(const Client* client, void* device_q, void* stream,
                                        const sidewarp::Tensor* k, const sidewarp::Tensor* v,
                                        const sidewarp::Tensor* out) {
  using sidewarp::Tensor;
#include "sample_5.inc"
  return result.status();
}

}  // namespace

int main(int argc, char** argv) {
  for (int i = 1; i + 1 < argc; i += 2) stand_ins[argv[i]] = argv[i + 1];
  CHECK_OK(FirstLookup());
  CHECK_OK(TokensAndTls("secret"));
  CHECK_OK(ManyServers());
  const Client client = Client::Connect(StandIn("127.0.0.1:7410")).value();
  CHECK_OK(Writes(client));
  CHECK_OK(KvCaches(&client));
}
