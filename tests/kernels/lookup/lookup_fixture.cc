#include "tests/kernels/lookup/lookup_fixture.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/log/check.h"
#include "kernels/key_map.h"
#include "kernels/row_codec.h"

namespace sidewarp::testing {
namespace {

using kernels::Allocation;
using kernels::LookupFeature;
using kernels::LookupProblem;

// As a float of any type it is a large finite number, and as an id it is outside every table.
constexpr std::byte kPoison{0x7B};
constexpr size_t kGuardBytes = 48;

// The bytes of all of a launch's tensors, each between guards and no more aligned than is promised.
class Image {
 public:
  size_t Reserve(size_t size) {
    const size_t start = bytes_.size();
    const size_t padding = -size % kernels::kTensorAlignment;
    bytes_.resize(start + size + padding + kGuardBytes, kPoison);
    return start;
  }

  template <class T>
  size_t Add(const std::vector<T>& values) {
    const size_t start = Reserve(values.size() * sizeof(T));
    std::ranges::copy(std::as_bytes(std::span(values)), &bytes_[start]);
    return start;
  }

  std::vector<std::byte>& bytes() { return bytes_; }

 private:
  std::vector<std::byte> bytes_ = std::vector<std::byte>(kGuardBytes, kPoison);
};

// Where a lookup's tensors are in the image.
struct Placed {
  std::vector<int64_t> host_offsets;
  size_t offsets, ids, weights, out, out_bytes, report;
};

Placed Place(const LookupCase& lookup, Image& image) {
  Placed placed{.host_offsets = std::vector<int64_t>(lookup.lengths.size() + 1)};
  std::partial_sum(lookup.lengths.begin(), lookup.lengths.end(), &placed.host_offsets[1]);
  placed.offsets = image.Add(placed.host_offsets);
  placed.ids = lookup.id_dtype == DType::kInt64
                   ? image.Add(lookup.ids)
                   : image.Add(std::vector<int32_t>(lookup.ids.begin(), lookup.ids.end()));
  placed.weights = image.Add(lookup.weights);
  placed.out_bytes = lookup.out_elements() * SizeOf(lookup.out_dtype);
  placed.out = image.Reserve(placed.out_bytes);
  placed.report = image.Add(std::vector<kernels::LookupReport>(1));
  return placed;
}

std::span<const LookupFeature> Intern(const std::vector<Feature>& features,
                                      std::vector<std::vector<LookupFeature>>& lists) {
  const auto same = [](const Feature& a, const LookupFeature& b) {
    return a.table->view.rows == b.table.rows && a.pooling == b.pooling && a.shared == b.shared;
  };
  for (const std::vector<LookupFeature>& list : lists) {
    if (std::ranges::equal(features, list, same)) return list;
  }
  std::vector<LookupFeature>& list = lists.emplace_back();
  for (const Feature& feature : features) {
    list.push_back({feature.table->view, feature.pooling, feature.shared});
  }
  return list;
}

}  // namespace

void LookupFixture::SetUp() {
  DeviceTest::SetUp();
  if (IsSkipped() || HasFatalFailure()) return;
  stream_ = device().CreateStream().value();
  plan_ = kernels::PlanBuffer::Create(device()).value();
}

void LookupFixture::Copy(void* to, const void* from, size_t bytes) {
  CHECK_OK(stream_->Copy(to, from, bytes));
  CHECK_OK(stream_->Synchronize());
}

std::byte* LookupFixture::Keep(size_t bytes, bool in_host_memory) {
  bytes = std::max<size_t>(bytes, 1);
  if (!in_host_memory) return tables_.emplace_back(device().Allocate(bytes).value()).data();
  std::byte* const data = tables_.emplace_back(kernels::MapHostMemory(bytes).value()).data();
  pins_.push_back(device().RegisterHostMemory(data, bytes).value());
  return data;
}

std::shared_ptr<const Table> LookupFixture::MakeTable(const TableOptions& options,
                                                      std::span<const float> values) {
  const int64_t written_rows = std::ssize(values) / options.dim;
  const auto table = std::make_shared<Table>();
  kernels::TableView& view = table->view = {.row_count = options.unwritten_rows + written_rows,
                                            .dim = options.dim,
                                            .format = options.format,
                                            .in_host_memory = options.in_host_memory};
  std::vector<std::byte> bytes(written_rows * view.row_bytes());
  CHECK_OK(kernels::EncodeRows(values, view.format, view.dim, bytes.data()));
  table->values.resize(values.size());
  kernels::DecodeRows(bytes, view.format, view.dim, table->values.data());
  std::byte* const rows = Keep(view.row_count * view.row_bytes(), options.in_host_memory);
  Copy(rows + options.unwritten_rows * view.row_bytes(), bytes.data(), bytes.size());
  view.rows = rows;

  if (options.keys) {
    table->keys = *options.keys;
    kernels::KeyMap map(written_rows);
    for (int64_t row = 0; row < written_rows; ++row) {
      map.Insert(table->keys[row], row);
      table->row_of_key.emplace(table->keys[row], row);
    }
    std::byte* const slots = Keep(map.slots().size_bytes(), /*in_host_memory=*/false);
    Copy(slots, map.slots().data(), map.slots().size_bytes());
    view.keys = map.ViewAt(reinterpret_cast<kernels::KeySlot*>(slots));
  }
  if (options.cached_rows > 0 && !device().info().is_host) {
    caches_.push_back(kernels::RowCache::Create(device(), view, options.cached_rows).value());
    view.cache = caches_.back().get();
  }
  return table;
}

std::vector<LookupResult> LookupFixture::Launch(std::span<const LookupCase> lookups) {
  Image image;
  std::vector<Placed> places;
  for (const LookupCase& lookup : lookups) places.push_back(Place(lookup, image));

  // One copy of the image on each side. A lookup uses one of them.
  const std::vector<std::byte>& before = image.bytes();
  const Allocation on_host = kernels::MapHostMemory(before.size()).value();
  const Allocation pinned = device().RegisterHostMemory(on_host.data(), on_host.size()).value();
  const Allocation on_device = device().Allocate(before.size()).value();
  std::ranges::copy(before, on_host.data());
  Copy(on_device.data(), before.data(), before.size());

  std::vector<std::vector<LookupFeature>> feature_lists;
  std::vector<LookupProblem> problems(lookups.size());
  std::vector<const LookupProblem*> pointers;
  for (size_t i = 0; i < lookups.size(); ++i) {
    const LookupCase& lookup = lookups[i];
    const Placed& at = places[i];
    std::byte* const base = lookup.in_host_memory ? on_host.data() : on_device.data();
    problems[i] = {
        .features = Intern(lookup.features, feature_lists),
        .batch = lookup.batch(),
        .offsets = reinterpret_cast<int64_t*>(base + at.offsets),
        .host_offsets = at.host_offsets,
        .ids = base + at.ids,
        .ids_in_host_memory = lookup.in_host_memory,
        .id_dtype = lookup.id_dtype,
        .id_count = std::ssize(lookup.ids),
        .weights = lookup.weights.empty() ? nullptr : reinterpret_cast<float*>(base + at.weights),
        .padding_id = lookup.padding_id,
        .out = base + at.out,
        .out_dtype = lookup.out_dtype,
        .report = reinterpret_cast<kernels::LookupReport*>(on_host.data() + at.report)};
    problems[i].bags_alike = BagsAreAlike(problems[i]);
    CHECK_OK(device().lookup().Check(problems[i]));
    pointers.push_back(&problems[i]);
  }
  kernels::PlanMemory plan = plan_.memory();
  plan.finish = plan_.finish();
  *plan.finish = kernels::FinishState::kUnknown;
  CHECK_OK(device().lookup().Launch(pointers, plan, *stream_));
  std::vector<std::byte> downloaded(before.size());
  Copy(downloaded.data(), on_device.data(), downloaded.size());
  EXPECT_NE(*plan.finish, kernels::FinishState::kPromised);

  // With the results taken out and the old bytes put back, nothing may have changed.
  const auto take = [&before](std::byte* after, size_t start, size_t size, void* result) {
    std::memcpy(result, after + start, size);
    std::memcpy(after + start, &before[start], size);
  };
  std::vector<LookupResult> results(lookups.size());
  for (size_t i = 0; i < lookups.size(); ++i) {
    const Placed& at = places[i];
    results[i].out.resize(at.out_bytes);
    take(lookups[i].in_host_memory ? on_host.data() : downloaded.data(), at.out, at.out_bytes,
         results[i].out.data());
    take(on_host.data(), at.report, sizeof(kernels::LookupReport), &results[i].report);
  }
  EXPECT_EQ(std::memcmp(on_host.data(), before.data(), before.size()), 0) << "a stray write";
  EXPECT_EQ(std::memcmp(downloaded.data(), before.data(), before.size()), 0) << "a stray write";
  return results;
}

}  // namespace sidewarp::testing
