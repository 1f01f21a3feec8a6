// Lookups' options and writes, on every transport.
#include <stop_token>
#include <vector>

#include "tests/client/calls.h"

namespace sidewarp {
namespace {

using ::absl::StatusCode;
using ::testing::ElementsAre;

// Loading needs gRPC, so the program that has the lane alone cannot run these.
class EmbeddingTest : public AnyTransportTest {};

template <Transport kTransport>
Client ConnectBySocket(const ServerProcess& server) {
  return *Client::Connect(server.unix_address(), {.transport = kTransport});
}

INSTANTIATE_TEST_SUITE_P(Transports, EmbeddingTest,
                         testing::Values(Way{"Lane", ConnectBySocket<Transport::kLane>},
                                         Way{"Stream", ConnectBySocket<Transport::kGrpc>},
                                         Way{"Unary", ConnectBySocket<Transport::kUnary>}),
                         testing::PrintToStringParamName());

constexpr int64_t kKeys[] = {-5, int64_t{1} << 40, 77};
constexpr int kOneBagOfThree[] = {3};

// Its first two keys have the rows {1} and {2}, and it has room for the third.
absl::Status PutKeyedTable(const Client& client) {
  const float rows[] = {1, 2};
  return client
      .PutTables("keyed",
                 {{"t", Tensor::Borrow(rows, {2, 1}), Tensor::Borrow(std::span(kKeys).first(2))}},
                 {.configure = [](TableSpec& table) { table.capacity = 3; }})
      .status();
}

LookupRequest RowsOfAllKeys() {
  return {.model = "keyed",
          .features = {"t"},
          .ids = Tensor::Borrow(kKeys),
          .lengths = Tensor::Borrow(kOneBagOfThree),
          .pooling = {Pooling::kNone}};
}

TEST_P(EmbeddingTest, AFeatureMayBeGivenOnce) {
  const int ids[] = {4, 1, 2};
  const int lengths[] = {1, 1, 1};
  const auto result = client_.Lookup({.model = "shop",
                                      .features = {"narrow", "narrow"},
                                      .ids = Tensor::Borrow(ids),
                                      .lengths = Tensor::Borrow(lengths),
                                      .once = {0}});
  SW_ASSERT_OK(result);
  EXPECT_THAT(result->out.ToFloats(), ElementsAre(4, -4, 1, -1, 4, -4, 2, -2));
}

TEST_P(EmbeddingTest, AnUpsertAddsKeys) {
  SW_ASSERT_OK(PutKeyedTable(client_));
  EXPECT_EQ(client_.Lookup(RowsOfAllKeys())->unknown_ids, 1);
  const float rows[] = {7, 8, 9};
  const auto result = client_
                          .StartUpsert({.model = "keyed",
                                        .table = "t",
                                        .ids = Tensor::Borrow(kKeys),
                                        .rows = Tensor::Borrow(rows, {3, 1})})
                          .Get();
  SW_ASSERT_OK(result);
  EXPECT_EQ(result->new_keys, 1);
  EXPECT_THAT(client_.Lookup(RowsOfAllKeys())->out.ToFloats(), ElementsAre(7, 8, 9));
}

TEST_P(EmbeddingTest, AnUpdateThatIsSentAgainWithItsTokenAppliesOnce) {
  SW_ASSERT_OK(PutKeyedTable(client_));
  LookupRequest lookup = RowsOfAllKeys();
  lookup.keep_ids = true;
  const float grads[] = {1, -1, 1};
  UpdateRequest update = {.model = "keyed",
                          .kept_ids = client_.Lookup(lookup)->kept_ids,
                          .grads = Tensor::Borrow(grads, {3, 1}),
                          .lr = 0.5,
                          .eps = 0};
  const std::stop_source stop;
  stop.request_stop();
  const absl::Status failure = client_.Update(update, {.stop = stop.get_token()}).status();
  ASSERT_THAT(failure, StatusIs(StatusCode::kCancelled));
  update.token = TokenToRetry(failure);

  const auto result = client_.Update(update);
  SW_ASSERT_OK(result);
  EXPECT_EQ(result->unknown_ids, 1);
  EXPECT_TRUE(client_.StartUpdate(update).Get()->repeated);
  EXPECT_THAT(client_.Lookup(RowsOfAllKeys())->out.ToFloats(), ElementsAre(0.5, 2.5, 0));
}

}  // namespace
}  // namespace sidewarp
