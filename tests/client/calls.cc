#include "tests/client/calls.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "client/cli/reference.h"
#include "sidewarp/status_macros.h"

namespace sidewarp {

LookupRequest PairLookup(int a, int b) {
  static constexpr int32_t kLengths[] = {2};
  const Tensor ids = *Tensor::Allocate(DType::kInt32, {2});
  std::ranges::copy(std::vector{a, b}, ids.mutable_values<int32_t>().begin());
  return {.model = "shop", .features = {"narrow"}, .ids = ids, .lengths = Tensor::Borrow(kLengths)};
}

absl::Status CheckPair(const absl::StatusOr<LookupResult>& result, int a, int b) {
  SW_RETURN_IF_ERROR(result.status());
  const auto sum = static_cast<float>(a + b);
  if (result->out.ToFloats() == std::vector{sum, -sum}) return absl::OkStatus();
  return absl::DataLossError("the sum is wrong");
}

AttentionRequest EchoAttention(int64_t mebibytes, uint64_t seed, const Client* client) {
  const auto allocate = [&](int64_t dim) {
    const Shape shape = {mebibytes, 1, 1024, dim};
    return *(client ? client->Allocate(DType::kFloat32, shape)
                    : Tensor::Allocate(DType::kFloat32, shape));
  };
  AttentionRequest request = {.q = allocate(1), .v = allocate(256)};
  request.k = request.q;
  if (client != nullptr) request.out = allocate(256);
  std::ranges::fill(request.q.mutable_values<float>(), 0);
  reference::FillRandomly(request.v, seed);
  return request;
}

absl::Status CheckEcho(const absl::StatusOr<AttentionResult>& result,
                       const AttentionRequest& request) {
  SW_RETURN_IF_ERROR(result.status());
  const std::span<const std::byte> v = request.v.bytes();
  if (result->out.shape() == request.v.shape() &&
      std::memcmp(result->out.bytes().data(), v.data(), v.size()) == 0) {
    return absl::OkStatus();
  }
  return absl::DataLossError("the output is not v");
}

}  // namespace sidewarp
