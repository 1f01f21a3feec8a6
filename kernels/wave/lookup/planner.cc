#include "kernels/wave/lookup/planner.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::wave::lookup {
namespace {

constexpr int64_t kMaxBlocks = std::numeric_limits<int32_t>::max();
constexpr size_t kMaxFeatures =
    (PlanMemory::kProblemBytes - sizeof(ProblemPlan)) / sizeof(FeaturePlan);
// A launch is cut into so many times the blocks that run at once, to keep its tail short.
constexpr int64_t kBlockRounds = 4;
// Bags shorter than this leave most of a lane's loads unused, and gain from prefetching.
constexpr int64_t kPrefetchBelowLength = 2;
// How many of the launch's latest feature lists a problem is compared with.
constexpr size_t kRecentLists = 8;
// What a plan that is copied anyway may spend on copies of offsets.
constexpr size_t kCopiedOffsetBytes = 256 << 10;
static_assert(kCopiedOffsetBytes <= PlanMemory::kBytes - PlanMemory::kProblemBytes);

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

RowFormat FormatOf(const TableView& table) {
  const bool odd = table.dim * SizeOf(FloatTypeOf(table.format)) % 16 != 0;
  switch (FloatTypeOf(table.format)) {
    case DType::kFloat16:
      return odd ? RowFormat::kOddFloat16 : RowFormat::kFloat16;
    case DType::kBFloat16:
      return odd ? RowFormat::kOddBFloat16 : RowFormat::kBFloat16;
    default:
      return odd ? RowFormat::kOddFloat32 : RowFormat::kFloat32;
  }
}

int64_t PiecesOf(const TableView& table) {
  return DivideUp(table.dim, PieceColumns(FormatOf(table)));
}

bool SameFeatures(std::span<const LookupFeature> a, std::span<const LookupFeature> b) {
  if (a.data() == b.data()) return a.size() == b.size();
  return std::ranges::equal(a, b, [](const LookupFeature& x, const LookupFeature& y) {
    return x.table.rows == y.table.rows && x.table.row_count == y.table.row_count &&
           x.table.dim == y.table.dim && x.table.format == y.table.format && x.pooling == y.pooling;
  });
}

// One problem's FeaturePlans. They are right for any problem with its features and batch.
struct FeatureList {
  const LookupProblem* problem;
  size_t at;
  int64_t blocks = 0;
  int64_t out_width = 0;
};

class Planner final : public LookupKernel {
 public:
  explicit Planner(Backend backend) : backend_(std::move(backend)) {}

  absl::Status Check(const LookupProblem& problem) const override {
    if (problem.features.size() > kMaxFeatures) {
      return absl::InvalidArgumentError(absl::StrCat("features has ", problem.features.size(),
                                                     " entries; a GPU takes up to ", kMaxFeatures));
    }
    // No slice is narrower than this, but for a row's last.
    constexpr int kMinSliceColumns = kMaxLanes * PieceColumns(RowFormat::kOddFloat32);
    int64_t slices = 0;
    for (const LookupFeature& feature : problem.features) {
      slices += DivideUp(feature.table.dim, kMinSliceColumns);
    }
    if (slices > 0 && problem.batch > kMaxBlocks / slices) {
      return absl::InvalidArgumentError(absl::StrCat("the batch is ", problem.batch,
                                                     "; with these features a GPU takes up to ",
                                                     kMaxBlocks / slices));
    }
    return absl::OkStatus();
  }

  uint32_t ClassOf(const LookupProblem&) const override { return 0; }

  size_t PlanBytes(const LookupProblem& problem) const override {
    return sizeof(ProblemPlan) + problem.features.size() * sizeof(FeaturePlan);
  }

  absl::Status Launch(std::span<const LookupProblem* const> problems, const PlanMemory& memory,
                      Stream& stream) override {
    plan_ = memory.host;
    plan_bytes_ = problems.size() * sizeof(ProblemPlan);
    lists_.clear();
    int64_t work = 0;
    for (const LookupProblem* problem : problems) {
      work += problem->id_count + std::ssize(problem->host_offsets);
    }
    block_work_ = work / (backend_.resident_blocks * kBlockRounds);

    int64_t blocks = 0;
    for (size_t i = 0; i < problems.size(); ++i) {
      const FeatureList& list = ListFor(*problems[i]);
      problem_plans()[i] = Describe(*problems[i], list, static_cast<int32_t>(blocks));
      blocks += list.blocks;
      if (blocks > kMaxBlocks) return absl::InternalError("too many bags for one launch");
    }
    CopyOffsets(problems);
    CopyIds(problems);

    arguments_.tallies = backend_.counters->tallies;
    arguments_.finish = {};
    // In a larger launch the blocks' fences would cost more than the signal saves.
    if (memory.finish != nullptr && blocks <= backend_.resident_blocks / 4) {
      *memory.finish = FinishState::kPromised;
      arguments_.finish = {memory.finish, &backend_.counters->finished_blocks,
                           static_cast<uint64_t>(blocks)};
    }
    arguments_.problem_count = static_cast<int32_t>(problems.size());
    if (plan_bytes_ <= Arguments::kInlineBytes) {
      arguments_.plan = nullptr;
      std::memcpy(arguments_.inline_plan, plan_, plan_bytes_);
    } else {
      arguments_.plan = memory.device;
      SW_RETURN_IF_ERROR(stream.Copy(memory.device, plan_, plan_bytes_));
    }
    return backend_.launch(arguments_, static_cast<int>(blocks), stream);
  }

 private:
  ProblemPlan* problem_plans() { return reinterpret_cast<ProblemPlan*>(plan_); }

  static ProblemPlan Describe(const LookupProblem& problem, const FeatureList& list,
                              int32_t first_block) {
    return {.first_block = first_block,
            .feature_count = static_cast<int32_t>(problem.features.size()),
            .features_at = static_cast<uint32_t>(list.at),
            .has_padding = problem.padding_id.has_value(),
            .id_dtype = problem.id_dtype,
            .out_dtype = problem.out_dtype,
            .offsets = problem.offsets,
            .batch = problem.batch,
            .ids = problem.ids,
            .weights = problem.weights,
            .padding_id = problem.padding_id.value_or(0),
            .out = static_cast<std::byte*>(problem.out),
            .out_width = list.out_width,
            .report = &problem.report->bad};
  }

  const FeatureList& ListFor(const LookupProblem& problem) {
    for (const FeatureList& list : std::span(lists_).last(std::min(lists_.size(), kRecentLists))) {
      if (list.problem->batch == problem.batch &&
          SameFeatures(list.problem->features, problem.features)) {
        return list;
      }
    }
    return lists_.emplace_back(AddFeatures(problem));
  }

  FeatureList AddFeatures(const LookupProblem& problem) {
    FeatureList list = {.problem = &problem, .at = plan_bytes_};
    auto* plans = reinterpret_cast<FeaturePlan*>(plan_ + plan_bytes_);
    plan_bytes_ += problem.features.size() * sizeof(FeaturePlan);
    const int64_t* offsets = problem.host_offsets.data();
    for (const auto& [table, pooling, shared] : problem.features) {
      const int64_t pieces = PiecesOf(table);
      const int64_t lanes = std::min<int64_t>(pieces, kMaxLanes);
      const int64_t groups = kThreads / backend_.wave_size * (backend_.wave_size / lanes);
      const int64_t mean_length = DivideUp(offsets[problem.batch] - offsets[0], problem.batch);
      const int64_t tile_bags = problem.batch == 1 ? 1 : TileBags(groups, mean_length);
      // A small launch waits for latency, and has bandwidth to spare.
      const bool small = block_work_ < kMaxShortBag;
      *plans++ = {.rows = static_cast<const std::byte*>(table.rows),
                  .row_count = table.row_count,
                  .out_column = list.out_width,
                  .first_block = static_cast<int32_t>(list.blocks),
                  .dim = table.dim,
                  .tile_bags = static_cast<uint8_t>(tile_bags),
                  .lanes = static_cast<uint8_t>(lanes),
                  .groups = static_cast<uint8_t>(groups),
                  .element_bytes = static_cast<uint8_t>(SizeOf(FloatTypeOf(table.format))),
                  .format = FormatOf(table),
                  .pooling = pooling,
                  .prefetch = small || mean_length < kPrefetchBelowLength};
      list.blocks += DivideUp(problem.batch, tile_bags) * DivideUp(pieces, kMaxLanes);
      list.out_width += table.dim;
      offsets += problem.batch;
    }
    return list;
  }

  // Only speed depends on this: a tile may hold bags of any lengths.
  int64_t TileBags(int64_t groups, int64_t mean_length) const {
    if (mean_length > kMaxShortBag) return 1;
    const int64_t most =
        std::min<int64_t>(kMaxTileBags, kWindowIds / std::max<int64_t>(mean_length, 1));
    const int64_t wanted = std::min(most, block_work_ / (mean_length + 1));
    return wanted > groups ? wanted / groups * groups : std::min(groups, most);
  }

  // Spares a small problem's blocks a trip to host memory, but never at the price of a copy.
  void CopyOffsets(std::span<const LookupProblem* const> problems) {
    const size_t limit = plan_bytes_ <= Arguments::kInlineBytes ? Arguments::kInlineBytes
                                                                : plan_bytes_ + kCopiedOffsetBytes;
    for (size_t i = 0; i < problems.size(); ++i) {
      const std::span<const int64_t> offsets = problems[i]->host_offsets;
      const size_t bytes = offsets.size_bytes();
      if (bytes > Arguments::kInlineBytes || plan_bytes_ + bytes > limit) continue;
      problem_plans()[i].offsets_at = Append(offsets.data(), bytes);
    }
  }

  // Likewise, in what room the argument has left.
  void CopyIds(std::span<const LookupProblem* const> problems) {
    for (size_t i = 0; i < problems.size(); ++i) {
      const LookupProblem& problem = *problems[i];
      const size_t bytes = problem.id_count * SizeOf(problem.id_dtype);
      if (!problem.ids_in_host_memory || plan_bytes_ + bytes > Arguments::kInlineBytes) continue;
      problem_plans()[i].ids_at = Append(problem.ids, bytes);
    }
  }

  uint32_t Append(const void* data, size_t bytes) {
    constexpr size_t kStep = alignof(int64_t);
    static_assert(Arguments::kInlineBytes % kStep == 0);
    std::memcpy(plan_ + plan_bytes_, data, bytes);
    return static_cast<uint32_t>(
        std::exchange(plan_bytes_, plan_bytes_ + (bytes + kStep - 1) / kStep * kStep));
  }

  Backend backend_;

  // Of the launch that is being planned.
  std::byte* plan_ = nullptr;
  size_t plan_bytes_ = 0;
  int64_t block_work_ = 0;  // The ids and bags that a block should have.
  std::vector<FeatureList> lists_;
  Arguments arguments_{};
};

}  // namespace

std::unique_ptr<LookupKernel> MakeKernel(Backend backend) {
  return std::make_unique<Planner>(std::move(backend));
}

}  // namespace sidewarp::kernels::wave::lookup
