#include "client/cpp/cluster/list_writes.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "client/cpp/cluster/bags.h"
#include "client/cpp/cluster/failures.h"
#include "client/cpp/cluster/parts.h"
#include "client/cpp/cluster/placement.h"
#include "client/cpp/cluster/sharded_lookup.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

struct SentPart {
  int member = 0;
  Future<WriteResult> answer;
};

// For a write that reaches no shard, which may be so only because the layout is out of date. It
// needs no shard's rows, so a dead one is no failure.
absl::Status CheckStillServed(const Members& members, const ShardLayout& layout,
                              const Allowance& allowance) {
  const absl::StatusOr<ModelStatus> held = members[0].DescribeModel(layout.model, allowance.rest());
  if (absl::IsUnavailable(held.status())) return absl::OkStatus();
  SW_RETURN_IF_ERROR(members.OfShard(0, held.status()));
  if (held->version == layout.version()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("version gone: model ", Quoted(layout.model),
                                                    " serves version ", held->version,
                                                    " instead of ", layout.version()));
}

// Waits for all, so that one shard's failure does not cancel what the others can do.
absl::StatusOr<WriteResult> AwaitShards(const Members& members, const ShardLayout& layout,
                                        std::vector<SentPart> sent, const Allowance& allowance) {
  if (sent.empty()) SW_RETURN_IF_ERROR(CheckStillServed(members, layout, allowance));
  WriteResult whole = {.model_version = layout.version(), .repeated = !sent.empty()};
  absl::Status failure;
  for (auto& [shard, answer] : sent) {
    const absl::StatusOr<WriteResult> part = answer.Get();
    failure.Update(members.OfShard(shard, part.status()));
    if (!part.ok()) continue;
    whole.repeated &= part->repeated;
    whole.new_keys += part->new_keys;
    whole.unknown_ids += part->unknown_ids;
    KeepSlowest(part->timing, whole.timing);
  }
  SW_RETURN_IF_ERROR(failure);
  return whole;
}

template <class Request>
absl::StatusOr<WriteResult> RepeatOnReplicas(
    const Members& members, Future<WriteResult> (Client::*start)(Request, const CallOptions&) const,
    Request request, const Allowance& allowance) {
  int first = 0;
  absl::StatusOr<WriteResult> result = (members[first].*start)(request, allowance.rest()).Get();
  while (IsModelMissing(result.status()) && first + 1 < members.size()) {
    result = (members[++first].*start)(request, allowance.rest()).Get();
  }
  SW_RETURN_IF_ERROR(members.OfServer(first, result.status()));

  request.model_version = 0;  // The others have numbers of their own.
  std::vector<SentPart> sent;
  for (int i = first + 1; i < members.size(); ++i)
    sent.push_back({i, (members[i].*start)(request, allowance.rest())});
  absl::Status failure;
  for (auto& [member, answer] : sent) {
    const absl::Status status = answer.Get().status();
    if (!IsModelMissing(status)) failure.Update(members.OfServer(member, status));
  }
  SW_RETURN_IF_ERROR(failure);
  return result;
}

// A shard would refuse these too, but only after others had taken their step.
absl::Status CheckTrainable(const ShardLayout& layout, const Bags& bags) {
  for (size_t i = 0; i < bags.features.size(); ++i) {
    const Bags::Feature& feature = bags.features[i];
    if (feature.pooling == Pooling::kMax || feature.pooling == Pooling::kCount) {
      return Invalid("pooling is ", feature.pooling == Pooling::kMax ? "max" : "count",
                     ", which has no update");
    }
    const std::optional<RowFormat> format = layout.formats[feature.table - layout.tables.data()];
    if (!format || ElementBits(*format) >= 16) continue;
    return Invalid("features[", i, "] is ", Quoted(feature.table->name), ", whose rows are ",
                   NameOf(*format), "; an update needs float32, float16 or bfloat16 rows");
  }
  return absl::OkStatus();
}

// For each bag, what its gradient is divided by before it goes to the shards.
absl::StatusOr<std::vector<float>> DivisorsOf(const Members& members, const ShardLayout& layout,
                                              const Bags& bags, const Allowance& allowance) {
  std::vector<float> divisors(bags.offsets.size(), 1);
  std::vector<Bags::Feature> keyed;
  for (Bags::Feature feature : bags.features) {
    if (!IsSplitMean(feature)) continue;
    if (feature.table->keyed) {
      feature.pooling = Pooling::kCount;
      feature.column = std::ssize(keyed);
      feature.width = 1;
      keyed.push_back(feature);
      continue;
    }
    for (int64_t bag = feature.first_bag; bag < feature.first_bag + feature.bag_count; ++bag) {
      const auto first = bags.passed_over.begin();
      divisors[bag] = static_cast<float>(
          std::count(first + bags.offsets[bag], first + bags.offsets[bag + 1], false));
    }
  }
  if (keyed.empty() || bags.batch == 0) return divisors;
  Bags counting = bags;
  counting.features = keyed;
  counting.width = std::ssize(keyed);
  counting.weights = {};
  SW_ASSIGN_OR_RETURN(const LookupResult counts,
                      PoolBags(members, layout, counting, /*return_timing=*/false, allowance));
  for (const Bags::Feature& feature : keyed) {
    for (int64_t sample = 0; sample < feature.bag_count; ++sample) {
      divisors[feature.first_bag + sample] =
          counts.out.values<float>()[sample * counting.width + feature.column];
    }
  }
  return divisors;
}

absl::StatusOr<Tensor> GradsOf(const Part& part, const Bags& bags, std::span<const float> grads,
                               std::span<const float> divisors) {
  SW_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(DType::kFloat32, part.result_shape()));
  const std::span<float> ours = tensor.mutable_values<float>();
  if (!bags.pooled) {
    for (size_t row = 0; row < part.positions.size(); ++row) {
      std::copy_n(&grads[part.positions[row] * bags.width], part.width, &ours[row * part.width]);
    }
    return tensor;
  }
  std::ranges::fill(ours, 0);
  for (const Part::Piece& piece : part.pieces) {
    const Bags::Feature& feature = *piece.feature;
    for (int64_t sample = 0; sample < bags.batch; ++sample) {
      const float divisor =
          std::max(divisors[feature.first_bag + (feature.once ? 0 : sample)], 1.0F);
      const float* from = &grads[sample * bags.width + feature.column];
      // A part whose features are all given once has one sample, which stands for all.
      float* to = &ours[(part.batch == 1 ? 0 : sample) * part.width + piece.column];
      for (int64_t i = 0; i < feature.width; ++i) to[i] += from[i] / divisor;
    }
  }
  return tensor;
}

}  // namespace

absl::StatusOr<WriteResult> WriteToShards(const Members& members, const ShardLayout& layout,
                                          const UpsertRequest& request,
                                          const Allowance& allowance) {
  SW_ASSIGN_OR_RETURN(const size_t position, layout.FindTable("table", request.table));
  const ShardedTable& table = layout.tables[position];
  SW_ASSIGN_OR_RETURN(const std::vector<int64_t> ids, ReadIntegers("ids", request.ids));
  const Tensor& rows = request.rows;
  SW_RETURN_IF_ERROR(CheckReadable(
      "rows", rows,
      {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat8E4M3, DType::kUint8}));
  const bool packed = rows.dtype() == DType::kUint8 && rows.shape().size() == 2;
  const int64_t columns = packed ? rows.shape()[1] : table.dim;
  if (const Shape shape = {std::ssize(ids), columns}; rows.shape() != shape) {
    return Invalid("rows has shape ", ShapeText(rows.shape()), "; it must be ", ShapeText(shape),
                   ": for each id, a row of table ", Quoted(table.name));
  }

  struct Rows {
    std::vector<int64_t> ids;
    std::vector<std::byte> bytes;
  };
  std::vector<Rows> parts(layout.count());
  const size_t row_bytes = columns * SizeOf(rows.dtype());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (IsOutside(table, ids[i])) {
      return Invalid("ids[", i, "] is ", ids[i], "; ids must be at least 0 and below the ",
                     table.rows, " rows of table ", Quoted(table.name));
    }
    const Place place = PlaceOf(table, ids[i], layout.count());
    const std::span<const std::byte> row = rows.bytes().subspan(i * row_bytes, row_bytes);
    Rows& part = parts[place.shard];
    part.ids.push_back(place.id);
    part.bytes.insert(part.bytes.end(), row.begin(), row.end());
  }
  std::vector<SentPart> sent;
  for (int shard = 0; shard < layout.count(); ++shard) {
    const Rows& part = parts[shard];
    if (part.ids.empty()) continue;
    UpsertRequest ours = request;
    ours.ids = Tensor::Borrow(part.ids);
    ours.rows = Tensor::Borrow(part.bytes, rows.dtype(), {std::ssize(part.ids), columns});
    ours.model_version = layout.versions[shard];
    sent.push_back({shard, members[shard].StartUpsert(std::move(ours), allowance.rest())});
  }
  return AwaitShards(members, layout, std::move(sent), allowance);
}

absl::StatusOr<WriteResult> WriteToShards(const Members& members, const ShardLayout& layout,
                                          const UpdateRequest& request,
                                          const Allowance& allowance) {
  LookupRequest lookup;
  CopyBags(request, lookup);
  SW_ASSIGN_OR_RETURN(const Bags bags, ReadBags(layout, lookup));
  SW_RETURN_IF_ERROR(CheckTrainable(layout, bags));
  SW_RETURN_IF_ERROR(
      CheckReadable("grads", request.grads, {DType::kFloat32, DType::kFloat16, DType::kBFloat16}));
  if (request.grads.shape() != bags.result_shape()) {
    return Invalid("grads has shape ", ShapeText(request.grads.shape()),
                   "; it must have that of the lookup's result, ", ShapeText(bags.result_shape()));
  }
  const std::vector<float> grads = request.grads.ToFloats();
  SW_ASSIGN_OR_RETURN(const std::vector<float> divisors,
                      DivisorsOf(members, layout, bags, allowance));

  const std::vector<Part> parts = SplitBags(bags, layout.count(), /*count_keys=*/false);
  std::vector<UpdateRequest> requests;
  for (const Part& part : parts) {
    UpdateRequest& ours = requests.emplace_back(part.NewRequest<UpdateRequest>(layout));
    SW_ASSIGN_OR_RETURN(ours.grads, GradsOf(part, bags, grads, divisors));
    ours.optimizer = request.optimizer;
    ours.lr = request.lr;
    ours.eps = request.eps;
    ours.seed = request.seed;
    ours.token = request.token;
    ours.return_timing = request.return_timing;
  }
  std::vector<SentPart> sent;
  for (size_t i = 0; i < parts.size(); ++i) {
    const int shard = parts[i].shard;
    sent.push_back({shard, members[shard].StartUpdate(std::move(requests[i]), allowance.rest())});
  }
  SW_ASSIGN_OR_RETURN(WriteResult result, AwaitShards(members, layout, std::move(sent), allowance));
  if (!result.repeated) result.skipped_ids = bags.skipped_ids;
  return result;
}

absl::StatusOr<WriteResult> WriteToReplicas(const Members& members, const UpsertRequest& request,
                                            const Allowance& allowance) {
  return RepeatOnReplicas(members, &Client::StartUpsert, request, allowance);
}

absl::StatusOr<WriteResult> WriteToReplicas(const Members& members, const UpdateRequest& request,
                                            const Allowance& allowance) {
  return RepeatOnReplicas(members, &Client::StartUpdate, request, allowance);
}

}  // namespace sidewarp::internal
