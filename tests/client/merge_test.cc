#include "sidewarp/merge.h"

#include <cmath>
#include <limits>
#include <vector>

#include "client/cli/reference.h"
#include "tests/client/calls.h"

namespace sidewarp {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

AttentionResult Part(const std::vector<float>& out, const std::vector<float>& lse,
                     const Shape& shape = {1, 1, 1}, const Shape& lse_shape = {1, 1}) {
  return {.out = *Tensor::FromFloats(out, DType::kFloat32, shape),
          .lse = *Tensor::FromFloats(lse, DType::kFloat32, lse_shape)};
}

TEST(MergeTest, PartsCountByTheirShareOfTheKeys) {
  const AttentionResult parts[] = {Part({0}, {std::log(2.0F)}), Part({NAN}, {-kInfinity}),
                                   Part({1}, {std::log(8.0F)})};
  const AttentionResult merged = Merge(parts).value();
  EXPECT_THAT(merged.out.ToFloats(), ElementsAre(FloatNear(0.8, 1e-6)));
  EXPECT_THAT(merged.lse.ToFloats(), ElementsAre(FloatNear(std::log(10.0F), 1e-6)));

  const AttentionResult empty[] = {parts[1], parts[1]};
  EXPECT_THAT(Merge(empty).value().out.ToFloats(), ElementsAre(0));
  EXPECT_THAT(Merge(empty).value().lse.ToFloats(), ElementsAre(-kInfinity));
}

TEST(MergeTest, HalvesOfTheKeysGiveTheWholeInEveryLayout) {
  const ServerProcess server;
  const Client client = *Client::Connect(server.unix_address());
  const Tensor q = *Tensor::Allocate(DType::kFloat32, {2, 3, 5, 4});
  reference::FillRandomly(q, 1);
  for (const Layout layout : {Layout::kBshd, Layout::kBhsd}) {
    const Shape shape = layout == Layout::kBshd ? Shape{2, 2, 1, 4} : Shape{2, 1, 2, 4};
    AttentionRequest request = {.q = q,
                                .k = *Tensor::Allocate(DType::kFloat32, shape),
                                .layout = layout,
                                .return_lse = true};
    reference::FillRandomly(request.v = request.k, 2);
    const AttentionResult whole = client.Attention(request).value();
    std::vector<AttentionResult> parts;
    for (const bool first : {true, false}) {
      const bool keep[] = {first, !first};
      request.mask = Tensor::Borrow(keep, DType::kBool, {2});
      parts.push_back(client.Attention(request).value());
    }
    const AttentionResult merged = Merge(parts, layout).value();
    EXPECT_THAT(merged.out.ToFloats(), Pointwise(FloatNear(1e-5), whole.out.ToFloats()));
    EXPECT_THAT(merged.lse.ToFloats(), Pointwise(FloatNear(1e-5), whole.lse.ToFloats()));
  }
  // Packed: two tokens of two heads, and the second part alone has the first token's second head.
  const float none = -kInfinity;
  const AttentionResult packed[] = {Part({1, 2, 3, 4}, {0, 0, none, 0}, {2, 2, 1}, {2, 2}),
                                    Part({5, 6, 7, 8}, {none, none, 0, none}, {2, 2, 1}, {2, 2})};
  EXPECT_THAT(Merge(packed).value().out.ToFloats(), ElementsAre(1, 6, 3, 4));
}

TEST(MergeTest, NamesThePartThatDoesNotFit) {
  const auto error = [](const std::vector<AttentionResult>& parts) {
    return std::string(Merge(parts).status().message());
  };
  const AttentionResult good = Part({1}, {0});
  EXPECT_THAT(error({}), HasSubstr("parts is empty"));
  EXPECT_THAT(error({good, {.out = good.out}}), HasSubstr("parts[1].lse is missing"));
  EXPECT_THAT(error({good, Part({1, 2}, {0}, {1, 1, 2})}), HasSubstr("parts[1].out is float32"));
  EXPECT_THAT(error({Part({1}, {0}, {1})}), HasSubstr("4 axes"));
}

}  // namespace
}  // namespace sidewarp
