#include "kernels/wave/lookup/planner.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/row_cache.h"
#include "kernels/wave/lookup/upkeep_planner.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::wave::lookup {
namespace {

constexpr int64_t kMaxBlocks = std::numeric_limits<int32_t>::max();
constexpr size_t kFeatureBytes = sizeof(FeaturePlan) + sizeof(Indirection);
constexpr size_t kMaxFeatures = (PlanMemory::kProblemBytes - sizeof(ProblemPlan)) / kFeatureBytes;
// A launch with fewer ids and bags for each block that the GPU can hold waits for latency alone.
// With more, asking for its rows early only gets in their way.
constexpr int64_t kPrefetchBelowWork = 8;
// With fewer than this it needs its bags spread over as many waves as there are.
constexpr int64_t kSpreadBelowWork = 64;
// Reads of host memory slow down several times once they range over more than the GPU can keep
// translated. Small tiles keep the blocks that run at once on few tables.
constexpr int64_t kHostTileIds = 80;
// Of a shared feature's result, for a wave to write.
constexpr int64_t kFewestCopies = 8;
// How many of the launch's latest feature lists a problem is compared with.
constexpr size_t kRecentLists = 8;
// What a plan that is copied anyway may spend on copies of offsets.
constexpr size_t kCopiedOffsetBytes = 256 << 10;
static_assert(kCopiedOffsetBytes <= PlanMemory::kBytes - PlanMemory::kProblemBytes);

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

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

int64_t PiecesOf(int64_t dim, ReaderKind reader) {
  return PieceColumns(reader) == 4 ? DivideUp(dim, 4) : DivideUp(dim, kMaxPieceColumns);
}

bool IsPooled(const LookupProblem& problem) {
  return problem.features.empty() || problem.features.front().pooling != Pooling::kNone;
}

int64_t WorkOf(const LookupProblem& problem) {
  return problem.id_count + std::ssize(problem.host_offsets);
}

bool SameFeatures(std::span<const LookupFeature> a, std::span<const LookupFeature> b) {
  return a.data() == b.data() ? a.size() == b.size() : std::ranges::equal(a, b);
}

constexpr std::array<uint16_t, kMaxLanes + 1> kReciprocals = [] {
  std::array<uint16_t, kMaxLanes + 1> all = {};
  for (int lanes = 1; lanes <= kMaxLanes; ++lanes) {
    all[lanes] = DivideUp(1 << FeaturePlan::kReciprocalBits, lanes);
  }
  return all;
}();

// Sets what follows from a table's dim and format.
void DescribeRows(const TableView& table, int wave_size, FeaturePlan& plan) {
  const ReaderKind reader = ReaderOf(table);
  const int64_t lanes = std::min<int64_t>(PiecesOf(table.dim, reader), kMaxLanes);
  plan.dim = table.dim;
  plan.lanes = lanes;
  plan.wave_groups = wave_size * kReciprocals[lanes] >> FeaturePlan::kReciprocalBits;
  plan.lanes_reciprocal = kReciprocals[lanes];
  plan.element_bits = ElementBits(table.format);
  plan.scale_bytes = ScaleBytes(table.format);
  plan.reader = reader;
  plan.codes_at = ElementsAt(table.format);
}

int VariantFor(const FeaturePlan& plan) {
  return plan.pooling == Pooling::kMax ? kGeneralVariant
                                       : std::min(static_cast<int>(plan.reader), kGeneralVariant);
}

// One problem's FeaturePlans. With pooling, they are right for any problem with its features and
// batch.
struct FeatureList {
  const LookupProblem* problem;
  size_t at;
  int64_t blocks = 0;
  int64_t out_width = 0;
  int64_t feature_blocks = 0;  // Those of each feature, or 0 if they differ.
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
      if (feature.table.dim > kMaxDim) {
        return absl::InvalidArgumentError(
            absl::StrCat("a table's dim is ", feature.table.dim, "; a GPU takes up to ", kMaxDim));
      }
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
    variant_.reset();
    cache_users_.clear();
    int64_t work = 0;
    for (const LookupProblem* problem : problems) work += WorkOf(*problem);
    block_work_ = work / backend_.resident_blocks;

    int64_t blocks = 0;
    for (size_t i = 0; i < problems.size(); ++i) {
      work_left_ = work;
      const FeatureList& list = ListFor(*problems[i]);
      work -= WorkOf(*problems[i]);
      problem_plans()[i] = Describe(*problems[i], list, static_cast<int32_t>(blocks));
      if (list.has_cache) cache_users_.push_back(problems[i]);
      blocks += list.blocks;
      if (blocks > kMaxBlocks) return absl::InternalError("too many bags for one launch");
    }
    // Before the lookups, whose signal must be the last of the launch.
    if (!cache_users_.empty()) SW_RETURN_IF_ERROR(PrepareCaches(cache_users_, backend_, stream));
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
    const bool is_inline = plan_bytes_ <= Arguments::kInlineBytes;
    arguments_.feature_blocks =
        is_inline && problems.size() == 1 ? lists_.front().feature_blocks : 0;
    arguments_.plan_bytes = static_cast<int32_t>(plan_bytes_);
    if (is_inline) {
      arguments_.plan = nullptr;
      std::memcpy(arguments_.inline_plan, plan_, plan_bytes_);
    } else {
      arguments_.plan = memory.device;
      SW_RETURN_IF_ERROR(stream.Copy(memory.device, plan_, plan_bytes_));
    }
    return backend_.launch(variant_.value_or(kGeneralVariant), arguments_, static_cast<int>(blocks),
                           stream);
  }

 private:
  ProblemPlan* problem_plans() { return reinterpret_cast<ProblemPlan*>(plan_); }

  ProblemPlan Describe(const LookupProblem& problem, const FeatureList& list,
                       int32_t first_block) const {
    return {
        .first_block = first_block,
        .feature_count = static_cast<int32_t>(problem.features.size()),
        .features_at = static_cast<uint32_t>(list.at),
        .has_padding = problem.padding_id.has_value(),
        .exact_lengths = !IsPooled(problem) || (problem.bags_alike && list.problem == &problem &&
                                                std::in_range<uint32_t>(problem.id_count)),
        .ids_are_near = !problem.ids_in_host_memory,
        .prefetch_rows = block_work_ < kPrefetchBelowWork,
        .id_dtype = problem.id_dtype,
        .out_dtype = problem.out_dtype,
        .offsets = problem.offsets,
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
    const bool pooled = IsPooled(problem);
    for (const LookupFeature& feature : problem.features) {
      const int64_t* const offsets = &problem.host_offsets[first_bag];
      const int64_t bags = feature.BagCount(problem.batch);
      const int64_t ids = offsets[bags] - offsets[0];
      FeaturePlan& plan = *plans++;
      DescribeRows(feature.table, backend_.wave_size, plan);
      plan.rows = static_cast<const std::byte*>(feature.table.rows);
      plan.row_count = feature.table.row_count;
      plan.out_start = out_start;
      plan.first_block = static_cast<int32_t>(list.blocks);
      plan.first_bag = static_cast<int32_t>(first_bag);
      plan.results = static_cast<int32_t>(pooled ? problem.batch : ids);
      plan.first_id = static_cast<uint32_t>(offsets[0]);
      plan.pooling = feature.pooling;
      const int variant = VariantFor(plan);
      variant_ = variant_.value_or(variant) == variant ? variant : kGeneralVariant;
      plan.shared = pooled && feature.shared;
      plan.indirect = feature.table.keyed() || feature.table.cache != nullptr;
      const int64_t blocks = CutIntoTiles(feature.table, ids, plan) *
                             DivideUp(PiecesOf(plan.dim, plan.reader), kMaxLanes);
      list.feature_blocks = first_bag == 0 || blocks == list.feature_blocks ? blocks : 0;
      list.blocks += blocks;
      work_left_ -= ids + bags;
      indirect |= plan.indirect;
      out_start += (pooled ? 1 : ids) * plan.dim;
      first_bag += bags;
    }
    list.out_width = pooled ? out_start : 0;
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

  // Sets plan.mean_length and plan.tile_bags, on which only speed depends, and returns the number
  // of tiles.
  int64_t CutIntoTiles(const TableView& table, int64_t ids, FeaturePlan& plan) const {
    const int64_t mean_length = plan.results <= 1 ? ids : DivideUp(ids, plan.results);
    const bool is_long = mean_length > kMaxShortBag;
    plan.mean_length = is_long || plan.shared ? 0 : mean_length;
    plan.tile_bags = 1;
    if (plan.results <= 1) return plan.results;
    if (plan.shared) {
      // Each tile pools the bag again, which should not take longer than writing its copies.
      plan.tile_bags = waves() * std::clamp<int64_t>(ids, kFewestCopies, kMaxWaveBags);
    } else if (table.in_host_memory) {
      plan.tile_bags = DivideUp(kHostTileIds, std::max<int64_t>(mean_length, 1));
    } else if (!is_long) {
      plan.tile_bags = waves() * WaveBags(plan, mean_length * plan.results == ids);
    }
    return DivideUp(plan.results, plan.tile_bags);
  }

  // Many bags spread a wave's fixed cost, and few keep the launch's tail short. So they get fewer
  // towards its end.
  int64_t WaveBags(const FeaturePlan& plan, bool seem_alike) const {
    // Bags of unlike lengths get room to spare, as a second window is a second wait for ids.
    const int64_t room = seem_alike ? kWindowIds : kWindowIds * 7 / 8;
    const int64_t most = std::min<int64_t>(kMaxWaveBags, room / std::max<int>(plan.mean_length, 1));
    const int64_t step = int64_t{plan.wave_groups} *
                         (plan.mean_length > 1 || block_work_ < kSpreadBelowWork ? 1 : kSingles);
    const int64_t wave_work = 2 * work_left_ / (int64_t{backend_.resident_blocks} * waves());
    const int64_t wanted = std::min(most, wave_work / (plan.mean_length + 1));
    return wanted > step ? wanted / step * step : std::min(step, most);
  }

  int waves() const { return kThreads / backend_.wave_size; }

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
      problem_plans()[i].ids_are_near = true;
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
  int64_t work_left_ = 0;   // The ids and bags from the feature that is being planned on.
  int64_t block_work_ = 0;  // The ids and bags of the launch, for each block that the GPU can hold.
  std::optional<int> variant_;  // That suits all features so far.
  std::vector<FeatureList> lists_;
  std::vector<const LookupProblem*> cache_users_;
  Arguments arguments_{};
};

}  // namespace

std::unique_ptr<LookupKernel> MakeKernel(Backend backend) {
  return std::make_unique<Planner>(std::move(backend));
}

}  // namespace sidewarp::kernels::wave::lookup
