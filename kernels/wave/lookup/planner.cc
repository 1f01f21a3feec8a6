#include "kernels/wave/lookup/planner.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/row_cache.h"
#include "kernels/wave/lookup/sweep_planner.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::wave::lookup {
namespace {

constexpr int64_t kMaxBlocks = std::numeric_limits<int32_t>::max();
constexpr size_t kFeatureBytes = sizeof(FeaturePlan) + sizeof(Indirection);
constexpr size_t kMaxFeatures = (PlanMemory::kProblemBytes - sizeof(ProblemPlan)) / kFeatureBytes;
// A launch is cut into so many times the blocks that run at once, to keep its tail short.
constexpr int64_t kBlockRounds = 4;
// Bags shorter than this leave most of a lane's loads unused, and gain from prefetching.
constexpr int64_t kPrefetchBelowLength = 2;
constexpr int64_t kFewestCopies = 16;
// How many of the launch's latest feature lists a problem is compared with.
constexpr size_t kRecentLists = 8;
// What a plan that is copied anyway may spend on copies of offsets.
constexpr size_t kCopiedOffsetBytes = 256 << 10;
static_assert(kCopiedOffsetBytes <= PlanMemory::kBytes - PlanMemory::kProblemBytes);

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t Tune(const char* name, int64_t value) {
  const char* text = getenv(name);
  return text ? atoi(text) : value;
}

ReaderKind ReaderOf(const TableView& table) {
  using enum ReaderKind;
  const bool odd = table.dim % kMaxPieceColumns != 0;
  switch (table.format) {
    case RowFormat::kFloat32:
      return table.dim % PieceColumns(kFloat32) != 0 ? kOddFloat32 : kFloat32;
    case RowFormat::kFloat16:
      return odd ? kOddFloat16 : kFloat16;
    case RowFormat::kBFloat16:
      return odd ? kOddBFloat16 : kBFloat16;
    case RowFormat::kFloat8E4M3:
      return odd ? kOddFloat8 : kFloat8;
    case RowFormat::kInt8:
      return odd ? kOddCodes : kInt8;
    case RowFormat::kFbgemmInt8:
      return odd ? kOddCodes : kHalfInt8;
    case RowFormat::kInt4:
    case RowFormat::kFbgemmInt4:
      return odd ? kOddCodes : kInt4;
    case RowFormat::kInt2:
    case RowFormat::kFbgemmInt2:
      return odd ? kOddCodes : kInt2;
  }
  __builtin_unreachable();
}

bool IsPooled(const LookupProblem& problem) {
  return problem.features.empty() || problem.features.front().pooling != Pooling::kNone;
}

bool SameFeatures(std::span<const LookupFeature> a, std::span<const LookupFeature> b) {
  return a.data() == b.data() ? a.size() == b.size() : std::ranges::equal(a, b);
}

// The length that a few samples suggest all `bags` have, or 0.
uint8_t GuessLength(const int64_t* offsets, int64_t bags) {
  const int64_t length = offsets[1] - offsets[0];
  const auto agrees = [&](int64_t bag) { return offsets[bag] == offsets[0] + bag * length; };
  const bool fits = length <= UINT8_MAX && offsets[0] <= UINT32_MAX;
  return fits && agrees(bags / 2) && agrees(bags) ? length : 0;
}

// One problem's FeaturePlans. With pooling, they are right for any problem with its features and
// batch.
struct FeatureList {
  const LookupProblem* problem;
  size_t at;
  int64_t blocks = 0;
  int64_t out_width = 0;
  bool has_cache = false;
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
    constexpr int kMinSliceColumns = kMaxLanes * PieceColumns(ReaderKind::kOddFloat32);
    int64_t slices = 0;
    int64_t most_slices = 1;
    for (const LookupFeature& feature : problem.features) {
      const int64_t own = DivideUp(feature.table.dim, kMinSliceColumns);
      slices += own;
      most_slices = std::max(most_slices, own);
    }
    if (slices > 0 && problem.batch > kMaxBlocks / slices) {
      return absl::InvalidArgumentError(absl::StrCat("the batch is ", problem.batch,
                                                     "; with these features a GPU takes up to ",
                                                     kMaxBlocks / slices));
    }
    if (!IsPooled(problem) && problem.id_count > kMaxBlocks / most_slices) {
      return absl::InvalidArgumentError(
          absl::StrCat("ids has ", problem.id_count, " entries; without pooling a GPU takes up to ",
                       kMaxBlocks / most_slices, " for these features"));
    }
    return absl::OkStatus();
  }

  uint32_t ClassOf(const LookupProblem&) const override { return 0; }

  size_t PlanBytes(const LookupProblem& problem) const override {
    return sizeof(ProblemPlan) + problem.features.size() * kFeatureBytes;
  }

  absl::Status Launch(std::span<const LookupProblem* const> problems, const PlanMemory& memory,
                      Stream& stream) override {
    plan_ = memory.host;
    plan_bytes_ = problems.size() * sizeof(ProblemPlan);
    lists_.clear();
    cache_users_.clear();
    int64_t work = 0;
    for (const LookupProblem* problem : problems) {
      work += problem->id_count + std::ssize(problem->host_offsets);
    }
    block_work_ = work / (backend_.resident_blocks * kBlockRounds);
    t_bags = Tune("T_BAGS", 0);
    t_pf = Tune("T_PF", -1);
    t_guess = Tune("T_GUESS", 1);

    int64_t blocks = 0;
    for (size_t i = 0; i < problems.size(); ++i) {
      const FeatureList& list = ListFor(*problems[i]);
      problem_plans()[i] = Describe(*problems[i], list, static_cast<int32_t>(blocks));
      if (list.has_cache) cache_users_.push_back(problems[i]);
      blocks += list.blocks;
      if (blocks > kMaxBlocks) return absl::InternalError("too many bags for one launch");
    }
    // Before the lookups, whose signal must be the last of the launch.
    if (!cache_users_.empty()) SW_RETURN_IF_ERROR(SweepCaches(cache_users_, backend_, stream));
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
    arguments_.plan_bytes = static_cast<int32_t>(plan_bytes_);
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
            .id_count = problem.id_count,
            .weights = problem.weights,
            .padding_id = problem.padding_id.value_or(0),
            .out = static_cast<std::byte*>(problem.out),
            .out_width = list.out_width,
            .report = problem.report};
  }

  const FeatureList& ListFor(const LookupProblem& problem) {
    for (const FeatureList& list : std::span(lists_).last(std::min(lists_.size(), kRecentLists))) {
      if (list.problem->batch == problem.batch && IsPooled(problem) &&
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
    int64_t first_bag = 0;
    int64_t out_start = 0;
    bool indirect = false;
    for (const LookupFeature& feature : problem.features) {
      const auto& [table, pooling, shared] = feature;
      const bool pooled = pooling != Pooling::kNone;
      const int64_t* const offsets = &problem.host_offsets[first_bag];
      const int64_t bags = feature.BagCount(problem.batch);
      const int64_t ids = offsets[bags] - offsets[0];
      const int64_t results = pooled ? problem.batch : ids;
      const int64_t mean_length = !pooled ? 1 : bags == 1 ? ids : DivideUp(ids, bags);

      const ReaderKind reader = ReaderOf(table);
      const int64_t pieces = DivideUp(table.dim, PieceColumns(reader));
      const int64_t lanes = std::min<int64_t>(pieces, kMaxLanes);
      const int64_t groups = kThreads / backend_.wave_size * (backend_.wave_size / lanes);
      int64_t tile_bags = results == 1 ? 1 : TileBags(groups, mean_length);
      if (t_bags && results > 1) tile_bags = t_bags;
      // Each tile pools a shared bag again, which should not take longer than writing its copies.
      if (shared && pooled) tile_bags = std::clamp<int64_t>(ids, kFewestCopies, kMaxTileBags);
      const bool is_indirect = table.keyed() || table.cache != nullptr;
      // A small launch waits for latency, and has bandwidth to spare.
      const bool small = block_work_ < kMaxShortBag;
      *plans = {
          .rows = static_cast<const std::byte*>(table.rows),
          .row_count = table.row_count,
          .out_start = out_start,
          .first_block = static_cast<int32_t>(list.blocks),
          .first_bag = static_cast<int32_t>(first_bag),
          .dim = table.dim,
          .guessed_first_id = static_cast<uint32_t>(offsets[0]),
          .guessed_length = pooled ? t_guess ? GuessLength(offsets, bags) : uint8_t{0} : uint8_t{1},
          .tile_bags = static_cast<uint8_t>(tile_bags),
          .lanes = static_cast<uint8_t>(lanes),
          .groups = static_cast<uint8_t>(groups),
          .element_bits = static_cast<uint8_t>(ElementBits(table.format)),
          .reader = reader,
          .pooling = pooling,
          .scale_bytes = static_cast<uint8_t>(ScaleBytes(table.format)),
          .scale_first = ElementsAt(table.format) > 0,
          .shared = shared,
          .prefetch = !is_indirect && pieces <= kMaxLanes &&
                      (t_pf >= 0 ? t_pf != 0 : small || mean_length < kPrefetchBelowLength),
          .indirect = is_indirect};
      ++plans;
      indirect |= is_indirect;
      list.blocks +=
          (results == 1 ? 1 : DivideUp(results, tile_bags)) * DivideUp(pieces, kMaxLanes);
      out_start += (pooled ? 1 : ids) * table.dim;
      first_bag += bags;
    }
    list.out_width = out_start;
    if (indirect) AddIndirections(list);
    return list;
  }

  void AddIndirections(FeatureList& list) {
    for (const LookupFeature& feature : list.problem->features) {
      const RowCache* const cache = feature.table.cache;
      const Indirection indirection = {feature.table.keys, cache ? cache->view() : RowCacheView()};
      Append(&indirection, sizeof indirection);
      list.has_cache |= cache != nullptr;
    }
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

  int64_t t_bags, t_pf, t_guess;
  Backend backend_;

  // Of the launch that is being planned.
  std::byte* plan_ = nullptr;
  size_t plan_bytes_ = 0;
  int64_t block_work_ = 0;  // The ids and bags that a block should have.
  std::vector<FeatureList> lists_;
  std::vector<const LookupProblem*> cache_users_;
  Arguments arguments_{};
};

}  // namespace

std::unique_ptr<LookupKernel> MakeKernel(Backend backend) {
  return std::make_unique<Planner>(std::move(backend));
}

}  // namespace sidewarp::kernels::wave::lookup
