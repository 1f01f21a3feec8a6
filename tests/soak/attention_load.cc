#include "tests/soak/attention_load.h"

#include <algorithm>

#include "client/cli/reference.h"

namespace sidewarp::soak {
namespace {

constexpr int kHeads = 2;
constexpr int kHeadDim = 8;
constexpr int kMostTokens = 48;
constexpr size_t kTokenBytes = kHeadDim * sizeof(float);

Tensor RandomTensor(Shape shape, uint64_t seed) {
  Tensor tensor = Must(Tensor::Allocate(DType::kFloat32, std::move(shape)));
  reference::FillRandomly(tensor, seed);
  return tensor;
}

// Case n has the first n + 1 tokens of one sequence, and a query of its own.
std::vector<AttentionCase> MakeCases(uint64_t seed) {
  seed = reference::Scramble(seed);
  const Tensor k = RandomTensor({kMostTokens, kHeadDim}, seed);
  const Tensor v = RandomTensor({kMostTokens, kHeadDim}, seed + 1);
  std::vector<AttentionCase> cases(kMostTokens);
  for (int n = 0; n < kMostTokens; ++n) {
    const Shape shape = {1, n + 1, 1, kHeadDim};
    cases[n].request = {.q = RandomTensor({1, 1, kHeads, kHeadDim}, seed + 2 + n),
                        .k = Must(k.View(DType::kFloat32, shape)),
                        .v = Must(v.View(DType::kFloat32, shape))};
    for (int head = 0; head < kHeads; ++head) {
      cases[n].expected.push_back(reference::AttentionRow(cases[n].request, head));
    }
  }
  return cases;
}

void CheckHeads(const AttentionCase& right, const AttentionResult& result) {
  CHECK_EQ(result.out.bytes().size(), kHeads * kTokenBytes);
  for (int head = 0; head < kHeads; ++head) {
    CHECK_OK(reference::CheckRow(result.out, head, right.expected[head]));
  }
}

Tensor LastToken(const Tensor& tokens) {
  return Must(tokens.View(DType::kFloat32, {1, 1, kHeadDim}, tokens.bytes().size() - kTokenBytes));
}

}  // namespace

AttentionLoad::AttentionLoad(uint64_t seed) : cases_(MakeCases(seed)) {}

void AttentionLoad::AddCall(const Client& client, Round& round) const {
  const AttentionCase& chosen = cases_[round.Below(cases_.size())];
  round.Add(
      "attention",
      [&](const CallOptions& options) { return client.StartAttention(chosen.request, options); },
      [&chosen](const AttentionResult& result) { CheckHeads(chosen, result); });
}

CacheLoad::CacheLoad(const Client& client, uint64_t seed)
    : steps_(MakeCases(seed)),
      cache_(Must(client.CreateKvCache(
          {.kv_heads = 1, .head_dim = kHeadDim, .dtype = DType::kFloat32}, Patiently()))) {}

CacheLoad::~CacheLoad() { CHECK_OK(cache_.Close(Patiently())); }

void CacheLoad::AddStep(Round& round) {
  if (length_ == kMostTokens || (length_ > 0 && round.OneIn(32))) Rearrange(round);
  const AttentionCase& step = steps_[length_];
  const KvRequest request = {.q = Must(step.request.q.View(DType::kFloat32, {1, kHeads, kHeadDim})),
                             .k = LastToken(step.request.k),
                             .v = LastToken(step.request.v)};
  // A step that is given up has appended nothing, or the next would be wrong.
  round.Add(
      "kv step", [&](const CallOptions& options) { return cache_.StartAttend(request, options); },
      [this, &step](const AttentionResult& result) {
        CheckHeads(step, result);
        ++length_;
      });
}

void CacheLoad::Rearrange(Round& round) {
  const KvCache parent = std::exchange(cache_, Must(cache_.Fork(Patiently())));
  const KvExportResult exported = Must(parent.Export({}, Patiently()));
  CHECK(std::ranges::equal(exported.k.bytes(), steps_[length_ - 1].request.k.bytes()));
  CHECK(std::ranges::equal(exported.v.bytes(), steps_[length_ - 1].request.v.bytes()));
  length_ = round.Below(length_);
  CHECK_OK(cache_.Truncate(length_, Patiently()));
  CHECK_OK(parent.Close(Patiently()));
  for (const std::string_view op : {"kv fork", "kv export", "kv truncate", "kv close"}) {
    round.Count(op);
  }
}

}  // namespace sidewarp::soak
