#include "client/cpp/cluster/sharded_lookup.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "client/cpp/cluster/failures.h"
#include "client/cpp/cluster/parts.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::internal {
namespace {

// Folds the shards' results into `out`, which it first fills with zeros.
class Combiner {
 public:
  Combiner(const Bags& bags, std::span<float> out)
      : bags_(bags), out_(out), row_counts_(bags.offsets.size()) {
    std::ranges::fill(out, 0);
  }

  void Add(const Part& part, const LookupResult& result) {
    const std::span<const float> values = result.out.values<float>();
    unknown_ids_ += result.unknown_ids;
    if (bags_.pooled) {
      for (const Part::Piece& piece : part.pieces) AddPiece(part, piece, values);
      return;
    }
    for (size_t row = 0; row < part.positions.size(); ++row) {
      std::copy_n(&values[row * part.width], part.width, &out_[part.positions[row] * bags_.width]);
    }
  }

  void Finish() {
    if (!bags_.pooled || bags_.batch == 0) return;
    for (const Bags::Feature& feature : bags_.features) {
      for (int64_t sample = 0; IsSplitMean(feature) && sample < feature.bag_count; ++sample) {
        const int64_t rows = std::max<int64_t>(row_counts_[feature.first_bag + sample], 1);
        for (float& value : Cell(feature, sample)) value /= static_cast<float>(rows);
      }
      for (int64_t sample = 1; feature.once && sample < bags_.batch; ++sample) {
        std::ranges::copy(Cell(feature, 0), Cell(feature, sample).begin());
      }
    }
  }

  int64_t unknown_ids() const { return unknown_ids_; }

 private:
  std::span<float> Cell(const Bags::Feature& feature, int64_t sample) const {
    return out_.subspan(sample * bags_.width + feature.column, feature.width);
  }

  void AddPiece(const Part& part, const Part::Piece& piece, std::span<const float> values) {
    const Bags::Feature& feature = *piece.feature;
    for (int64_t sample = 0; sample < feature.bag_count; ++sample) {
      const float* from = &values[sample * part.width + piece.column];
      const int64_t bag = piece.first_bag + sample;
      int64_t rows = part.offsets[bag + 1] - part.offsets[bag];
      if (piece.counted) {
        const int64_t known = std::llround(from[feature.width]);
        unknown_ids_ -= rows - known;  // The shard has met them twice.
        rows = known;
      }
      if (rows == 0) continue;
      const std::span<float> cell = Cell(feature, sample);
      int64_t& earlier_rows = row_counts_[feature.first_bag + sample];
      if (earlier_rows == 0) {
        std::copy_n(from, cell.size(), cell.begin());
      } else if (feature.pooling == Pooling::kMax) {
        for (float& value : cell) {
          const float other = *from++;
          if (other > value || std::isnan(other)) value = other;
        }
      } else {
        for (float& value : cell) value += *from++;
      }
      earlier_rows += rows;
    }
  }

  const Bags& bags_;
  const std::span<float> out_;
  std::vector<int64_t> row_counts_;  // Of each bag, so far.
  int64_t unknown_ids_ = 0;
};

absl::Status CheckOut(const Tensor& out, DType dtype, const Shape& shape) {
  const std::initializer_list<DType> types = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
  if (std::ranges::count(types, dtype) == 0) {
    return Invalid("out_dtype is ", NameOf(dtype), "; it must be float32, float16 or bfloat16");
  }
  if (!out.has_value()) return absl::OkStatus();
  SW_RETURN_IF_ERROR(CheckReadable("out", out, types));
  if (!out.writable()) return Invalid("out borrows const memory; an output must be writable");
  if (out.dtype() == dtype && out.shape() == shape) return absl::OkStatus();
  return Invalid("out is ", NameOf(out.dtype()), " ", ShapeText(out.shape()), "; it must be ",
                 NameOf(dtype), " ", ShapeText(shape), ", as the result is");
}

}  // namespace

absl::StatusOr<LookupResult> PoolBags(const Members& members, const ShardLayout& layout,
                                      const Bags& bags, bool return_timing,
                                      const Allowance& allowance) {
  LookupResult whole = {.skipped_ids = bags.skipped_ids, .model_version = layout.version()};
  SW_ASSIGN_OR_RETURN(whole.out, Tensor::Allocate(DType::kFloat32, bags.result_shape()));
  std::vector<Part> parts;
  if (bags.batch > 0 || !bags.pooled) parts = SplitBags(bags, layout.count(), /*count_keys=*/true);
  whole.superseded = parts.empty();

  std::vector<Future<LookupResult>> answers;
  for (const Part& part : parts) {
    auto request = part.NewRequest<LookupRequest>(layout);
    request.return_timing = return_timing;
    SW_ASSIGN_OR_RETURN(request.out, Tensor::Allocate(DType::kFloat32, part.result_shape()));
    answers.push_back(members[part.shard].StartLookup(std::move(request), allowance.rest()));
  }
  Combiner combiner(bags, whole.out.mutable_values<float>());
  for (size_t i = 0; i < parts.size(); ++i) {
    const absl::StatusOr<LookupResult> answer = answers[i].Get();
    SW_RETURN_IF_ERROR(members.OfShard(parts[i].shard, answer.status()));
    combiner.Add(parts[i], *answer);
    whole.superseded |= answer->superseded;
    KeepSlowest(answer->timing, whole.timing);
  }
  combiner.Finish();
  whole.unknown_ids = combiner.unknown_ids();
  return whole;
}

absl::StatusOr<LookupResult> LookUpShards(const Members& members, const ShardLayout& layout,
                                          const LookupRequest& request,
                                          const Allowance& allowance) {
  SW_ASSIGN_OR_RETURN(const Bags bags, ReadBags(layout, request));
  const DType dtype =
      request.out_dtype.value_or(request.out.has_value() ? request.out.dtype() : DType::kFloat32);
  SW_RETURN_IF_ERROR(CheckOut(request.out, dtype, bags.result_shape()));
  SW_ASSIGN_OR_RETURN(LookupResult result,
                      PoolBags(members, layout, bags, request.return_timing, allowance));
  if (dtype != DType::kFloat32) {
    SW_ASSIGN_OR_RETURN(result.out,
                        Tensor::FromFloats(result.out.values<float>(), dtype, bags.result_shape()));
  }
  if (request.out.has_value()) {
    std::ranges::copy(result.out.bytes(), request.out.mutable_bytes().begin());
    result.out = request.out;
  }
  return result;
}

}  // namespace sidewarp::internal
