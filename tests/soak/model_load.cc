#include "tests/soak/model_load.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace sidewarp::soak {
namespace {

constexpr int kRows = 64;
constexpr int kDim = 4;
constexpr char kSwapped[] = "soak";

Tensor Ints(std::span<const int32_t> values) {
  Tensor tensor = Must(Tensor::Allocate(DType::kInt32, {std::ssize(values)}));
  std::ranges::copy(values, tensor.mutable_values<int32_t>().begin());
  return tensor;
}

Tensor Rows(std::span<const float> values) {
  return Must(Tensor::FromFloats(values, DType::kFloat32, {std::ssize(values) / kDim, kDim}));
}

float Element(float salt, int table, int row, int column) {
  return salt + static_cast<float>((table * kRows + row) * kDim + column);
}

std::array<float, kDim> RandomRow(Round& round) {
  std::array<float, kDim> row;
  for (float& value : row) value = static_cast<float>(round.Below(201) - 100);
  return row;
}

}  // namespace

void SwappedModel::Swap(const Client& client, Round& round) {
  if (loads_ > 1 && round.OneIn(4)) {
    Must(client.RollBackModel(kSwapped, 0, Patiently()));
    return round.Count("roll back");
  }
  const auto salt = static_cast<float>(++loads_ % 1000 * 1000);
  std::vector<Table> tables = {{.name = "a"}, {.name = "b"}};
  for (int table = 0; table < 2; ++table) {
    std::vector<float> values(size_t{kRows} * kDim);
    std::iota(values.begin(), values.end(), Element(salt, table, 0, 0));
    tables[table].rows = Rows(values);
  }
  CheckSalt(Must(client.PutTables(kSwapped, tables, {.timeout = Patiently().timeout})).version,
            salt);
  round.Count("load");
}

void SwappedModel::AddLookup(const Client& client, Round& round) {
  static constexpr std::array<int32_t, 2> kLengths = {1, 2};
  const std::array ids = {round.Below(kRows), round.Below(kRows), round.Below(kRows)};
  round.Add(
      "lookup",
      [&](const CallOptions& options) {
        return client.StartLookup({.model = kSwapped,
                                   .features = {"a", "b"},
                                   .ids = Ints(ids),
                                   .lengths = Tensor::Borrow(kLengths)},
                                  options);
      },
      [this, ids](const LookupResult& result) {
        const std::span<const float> out = result.out.values<float>();
        CHECK_EQ(out.size(), size_t{2} * kDim);
        const float salt = out[0] - Element(0, 0, ids[0], 0);
        CheckSalt(result.model_version, salt);
        for (int i = 0; i < kDim; ++i) {
          CHECK_EQ(out[i], Element(salt, 0, ids[0], i));
          CHECK_EQ(out[kDim + i], Element(salt, 1, ids[1], i) + Element(salt, 1, ids[2], i));
        }
      });
}

void SwappedModel::CheckSalt(int64_t version, float salt) {
  const MutexLock lock(mutex_);
  CHECK_EQ(salts_.try_emplace(version, salt).first->second, salt) << "of version " << version;
}

WrittenModel::WrittenModel(std::string name)
    : name_(std::move(name)), rows_(size_t{kRows} * kDim) {}

void WrittenModel::AddCall(const Client& client, Round& round) {
  // A version keeps the tokens of its last 65,536 writes, which for so long would look like a leak.
  if (calls_ % 1000 == 0) {
    version_ = Must(client.PutTables(name_, {{.name = "t", .rows = Rows(rows_)}})).version;
  }
  if (++calls_ % 2 == 0) return AddReadBack(client, round);
  round.OneIn(2) ? AddUpsert(client, round) : AddUpdate(client, round);
}

// A write that is given up is sent again with its token, and must take effect once.
void WrittenModel::AddUpsert(const Client& client, Round& round) {
  const int id = round.Below(kRows);
  const auto row = RandomRow(round);
  std::ranges::copy(row, rows_.begin() + ptrdiff_t{id} * kDim);
  const UpsertRequest request = {.model = name_,
                                 .table = "t",
                                 .ids = Ints({&id, 1}),
                                 .rows = Rows(row),
                                 .token = NewWriteToken(),
                                 .model_version = version_};
  round.Add(
      "upsert", [&](const CallOptions& options) { return client.StartUpsert(request, options); },
      [](const WriteResult& result) { CHECK(!result.repeated); },
      [&client, request] { Must(client.Upsert(request, Patiently())); });
}

void WrittenModel::AddUpdate(const Client& client, Round& round) {
  const std::array ids = {round.Below(kRows), round.Below(kRows)};
  const auto grads = RandomRow(round);
  for (const int id : ids) {
    for (int i = 0; i < kDim; ++i) rows_[id * kDim + i] -= grads[i];
  }
  const UpdateRequest request = {.model = name_,
                                 .features = {"t"},
                                 .ids = Ints(ids),
                                 .lengths = Ints(std::array{2}),
                                 .grads = Rows(grads),
                                 .optimizer = Optimizer::kSgd,
                                 .lr = 1,
                                 .token = NewWriteToken(),
                                 .model_version = version_};
  round.Add(
      "update", [&](const CallOptions& options) { return client.StartUpdate(request, options); },
      [](const WriteResult& result) { CHECK(!result.repeated); },
      [&client, request] { Must(client.Update(request, Patiently())); });
}

void WrittenModel::AddReadBack(const Client& client, Round& round) const {
  std::array<int32_t, kRows> ids;
  std::iota(ids.begin(), ids.end(), 0);
  const LookupRequest request = {.model = name_,
                                 .features = {"t"},
                                 .ids = Ints(ids),
                                 .lengths = Ints(std::array{kRows}),
                                 .pooling = {Pooling::kNone}};
  round.Add(
      "read back", [&](const CallOptions& options) { return client.StartLookup(request, options); },
      [this](const LookupResult& result) {
        CHECK(std::ranges::equal(result.out.values<float>(), rows_)) << name_;
      });
}

}  // namespace sidewarp::soak
