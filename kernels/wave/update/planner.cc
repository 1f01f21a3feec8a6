#include "kernels/wave/update/planner.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>
#include <vector>

#include "kernels/row_cache.h"
#include "kernels/update_layout.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::wave::update {
namespace {

constexpr int64_t GroupsOf(int64_t count, int64_t size) { return (count + size - 1) / size; }

// The power of two of the lanes that take `pieces` at once, or of a whole wave.
int LaneBits(int64_t pieces, int wave_size) {
  return std::bit_width(static_cast<uint64_t>(std::min<int64_t>(pieces, wave_size) - 1));
}

int8_t GranuleOf(int64_t elements) {
  if (elements % kPieceColumns == 0) return kPieceColumns;
  return elements % (kPieceColumns / 2) == 0 ? kPieceColumns / 2 : 1;
}

RowCacheView CacheOf(const TableView& table) {
  return table.cache != nullptr ? table.cache->view() : RowCacheView{};
}

// Hands out arrays one after another. Without memory, it only measures them.
class Carver {
 public:
  static constexpr size_t kAlignment = 16;

  explicit Carver(std::byte* memory) : memory_(memory) {}

  template <class T>
  T* Take(size_t count) {
    static_assert(alignof(T) <= kAlignment && kAlignment <= kTensorAlignment);
    const size_t start = used_;
    used_ += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + start);
  }

  size_t used() const { return used_; }

 private:
  std::byte* memory_;
  size_t used_ = 0;
};

// One problem, ready to be launched.
struct PlannedUpdate {
  Arguments arguments = {};
  std::vector<FeaturePlan> features;
  std::vector<TablePlan> tables;
  std::vector<SortPlan> sorts;
  UpdateMemory memory;
  int passes = 1;              // The most of any table of several tiles.
  bool counts_digits = false;  // Whether there is such a table.
  int list_blocks = 0;
  int short_run_blocks = 0;
  bool has_mean = false;
};

class UpdatePlanner final : public UpdateKernel {
 public:
  explicit UpdatePlanner(Backend backend) : backend_(std::move(backend)) {}

  absl::Status Check(const UpdateProblem& problem) const override {
    return CheckUpdate(problem.lookup);
  }
  uint32_t ClassOf(const UpdateProblem&) const override { return 0; }
  size_t PlanBytes(const UpdateProblem& problem) const override {
    return sizeof(Counters) + 4 * Carver::kAlignment +
           problem.lookup.features.size() *
               (sizeof(FeaturePlan) + sizeof(SortPlan) + sizeof(TablePlan));
  }
  UpdateMemory MemoryOf(const UpdateProblem& problem) const override {
    return Plan({.lookup = problem.lookup, .step = false}).memory;
  }

  absl::Status Launch(std::span<const UpdateProblem* const> problems, const PlanMemory& plan,
                      Stream& stream) override {
    std::vector<PlannedUpdate> updates;
    updates.reserve(problems.size());
    Carver host(plan.host);
    Carver device(plan.device);
    const auto upload = [&]<class T>(std::span<const T> entries) {
      std::ranges::uninitialized_copy(entries,
                                      std::span(host.Take<T>(entries.size()), entries.size()));
      return device.Take<T>(entries.size());
    };
    for (const UpdateProblem* problem : problems) {
      PlannedUpdate& update = updates.emplace_back(Plan(*problem));
      const Counters counters = {
          .findings = {.scaled = update.has_mean || problem->lookup.weights != nullptr}};
      Arguments& arguments = update.arguments;
      arguments.counters = upload(std::span(&counters, 1));
      arguments.features = upload(std::span<const FeaturePlan>(update.features));
      arguments.sorts = upload(std::span<const SortPlan>(update.sorts));
      arguments.tables = upload(std::span<const TablePlan>(update.tables));
      arguments.findings = problem->sort ? &arguments.counters->findings : arguments.kept_findings;
    }
    SW_RETURN_IF_ERROR(stream.Copy(plan.device, plan.host, host.used()));
    for (size_t i = 0; i < problems.size(); ++i) {
      SW_RETURN_IF_ERROR(Start(*problems[i], updates[i], stream));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Start(const UpdateProblem& problem, PlannedUpdate& update, Stream& stream) {
    Arguments& arguments = update.arguments;
    const auto launch = [&](Stage stage, int blocks) {
      return blocks == 0 ? absl::OkStatus() : backend_.launch(stage, arguments, blocks, stream);
    };
    if (problem.sort) {
      SW_RETURN_IF_ERROR(launch(Stage::kListTerms, update.list_blocks));
      SW_RETURN_IF_ERROR(launch(Stage::kDivideMeans, update.has_mean ? update.list_blocks : 0));
      for (arguments.passes_left = update.passes; arguments.passes_left > 0;
           --arguments.passes_left) {
        if (update.counts_digits) {
          SW_RETURN_IF_ERROR(launch(Stage::kCountDigits, arguments.tile_count));
          SW_RETURN_IF_ERROR(launch(Stage::kSumCounts, arguments.table_count * kSumBlocks));
        }
        SW_RETURN_IF_ERROR(launch(Stage::kMoveTerms, arguments.tile_count));
      }
    }
    if (problem.step) {
      for (const bool halves : {true, false}) {
        if (std::ranges::count(update.tables, halves, &TablePlan::all_halves) == 0) continue;
        SW_RETURN_IF_ERROR(
            launch(halves ? Stage::kShortHalfRuns : Stage::kShortRuns, update.short_run_blocks));
      }
      SW_RETURN_IF_ERROR(launch(Stage::kLongRuns, arguments.long_run_blocks));
    }
    return launch(Stage::kReport, 1);
  }

  PlannedUpdate Plan(const UpdateProblem& problem) const {
    const LookupProblem& lookup = problem.lookup;
    const UpdateLayout layout(lookup);
    PlannedUpdate update;
    update.arguments = {.feature_count = static_cast<int>(layout.features.size()),
                        .table_count = static_cast<int>(layout.tables.size()),
                        .offsets = lookup.offsets,
                        .ids = lookup.ids,
                        .weights = lookup.weights,
                        .padding_id = lookup.padding_id.value_or(0),
                        .has_padding = lookup.padding_id.has_value(),
                        .wide_ids = lookup.id_dtype == DType::kInt64,
                        .skip_bad_ids = problem.skip_bad_ids,
                        .report = lookup.report,
                        .grads = static_cast<const std::byte*>(problem.grads),
                        .seed = problem.seed,
                        .learning_rate = problem.learning_rate,
                        .epsilon = problem.epsilon};
    PlanTables(problem, layout, update);
    const size_t sort_bytes = PlanSort(problem, layout.term_count, update);
    PlanFeatures(lookup, layout, update);
    update.memory.scratch_bytes =
        std::max(sort_bytes, PlanRuns(problem, layout.term_count, update));
    return update;
  }

  void PlanTables(const UpdateProblem& problem, const UpdateLayout& layout,
                  PlannedUpdate& update) const {
    for (const UpdateLayout::Table& place : layout.tables) {
      const TableView& table = problem.lookup.features[place.feature].table;
      const UpdateTarget target = problem.step ? problem.targets[place.feature] : UpdateTarget{};
      update.tables.push_back(
          {.rows = static_cast<std::byte*>(const_cast<void*>(table.rows)),
           .moments = problem.optimizer == Optimizer::kSgd ? nullptr : target.moments,
           .cache = CacheOf(table),
           .staged = problem.staged ? target.staged : StagedRows{},
           .row_count = static_cast<uint32_t>(table.row_count),
           .first_term = static_cast<int>(place.first_term),
           .term_count = static_cast<int>(place.term_count),
           .first_block = update.short_run_blocks,
           .dim = table.dim,
           .lane_bits = LaneBits(GroupsOf(table.dim, kPieceColumns), backend_.wave_size),
           .row_form = {FloatTypeOf(table.format), GranuleOf(table.dim)},
           .grad_form = {problem.grads_dtype, GranuleOf(table.dim)}});
      update.short_run_blocks += static_cast<int>(GroupsOf(place.term_count, kThreads));
    }
  }

  static void PlanFeatures(const LookupProblem& lookup, const UpdateLayout& layout,
                           PlannedUpdate& update) {
    for (size_t i = 0; i < layout.features.size(); ++i) {
      const LookupFeature& feature = lookup.features[i];
      const UpdateLayout::Feature& place = layout.features[i];
      TablePlan& table = update.tables[place.table];
      const SortPlan& sort = update.sorts[place.table];
      const int64_t bags = feature.BagCount(lookup.batch);
      update.features.push_back(
          {.keys = feature.table.keys,
           .row_count = feature.table.row_count,
           .first_bag = place.first_bag,
           .first_id = place.first_id,
           .last_bag = static_cast<uint32_t>(bags - 1),
           .bags_per_id =
               static_cast<float>(bags) / static_cast<float>(std::max<int64_t>(place.id_count, 1)),
           .id_count = static_cast<int>(place.id_count),
           .first_term = static_cast<int>(place.first_term),
           .term_count = static_cast<int>(place.term_count),
           .first_grad = static_cast<uint32_t>(place.first_grad),
           .grad_stride = static_cast<uint32_t>(place.grad_stride),
           .first_block = update.list_blocks,
           .buffer = sort.tiles > 1 ? sort.passes % 2 : 0,
           .pooling = feature.pooling,
           .shared = feature.shared});
      update.list_blocks += static_cast<int>(GroupsOf(place.term_count, kListedTerms));
      update.has_mean |= feature.pooling == Pooling::kMean;
      table.grad_form.granule =
          GranuleOf(table.grad_form.granule | place.first_grad | place.grad_stride);
    }
  }

  // This and PlanRuns return the bytes that their stage needs of the scratch.
  static size_t PlanSort(const UpdateProblem& problem, int64_t terms, PlannedUpdate& update) {
    Arguments& arguments = update.arguments;
    for (const TablePlan& table : update.tables) {
      const SortPlan& sort = update.sorts.emplace_back(SortPlan{
          .first_term = table.first_term,
          .term_count = table.term_count,
          .first_block = arguments.tile_count,
          .tiles = static_cast<int>(GroupsOf(table.term_count, kTileTerms)),
          .passes = static_cast<int>(GroupsOf(std::bit_width(table.row_count | 1), kDigitBits))});
      arguments.tile_count += sort.tiles;
      if (sort.tiles <= 1) continue;
      update.passes = std::max(update.passes, sort.passes);
      update.counts_digits = true;
    }

    Carver sorted(problem.sorted);
    arguments.kept_findings = sorted.Take<Findings>(1);
    arguments.buffers[0] = sorted.Take<RowTerm>(terms);
    arguments.terms = sorted.Take<Term>(terms);
    update.memory.sorted_bytes = sorted.used();
    if (!update.counts_digits) return 0;

    Carver scratch(problem.scratch);
    arguments.buffers[1] = scratch.Take<RowTerm>(terms);
    arguments.tile_counts = scratch.Take<DigitCounts>(arguments.tile_count);
    arguments.table_counts = scratch.Take<DigitCounts>(update.tables.size());
    return scratch.used();
  }

  size_t PlanRuns(const UpdateProblem& problem, int64_t terms, PlannedUpdate& update) const {
    Carver scratch(problem.scratch);
    int64_t most_chunks = 0;
    for (TablePlan& table : update.tables) {
      most_chunks += table.term_count / (table.wide() ? 1 : backend_.wave_size + 1);
      if (table.term_count <= kChunkTerms) continue;
      table.partial_sums =
          scratch.Take<float>(table.term_count / kFewestChunkTerms * WholePieces(table.dim));
    }
    Arguments& arguments = update.arguments;
    arguments.chunks = scratch.Take<Chunk>(most_chunks);
    arguments.finished_chunks = scratch.Take<uint64_t>(terms / kChunkTerms);
    arguments.long_run_blocks = static_cast<int>(std::min<int64_t>(
        GroupsOf(most_chunks, kThreads / backend_.wave_size), backend_.resident_blocks));
    return scratch.used();
  }

  const Backend backend_;
};

class RowsPlanner final : public RowsKernel {
 public:
  explicit RowsPlanner(Backend backend) : backend_(std::move(backend)) {}

  absl::Status Check(const RowsProblem&) const override { return absl::OkStatus(); }
  uint32_t ClassOf(const RowsProblem&) const override { return 0; }
  size_t PlanBytes(const RowsProblem&) const override { return 0; }

  absl::Status Launch(std::span<const RowsProblem* const> problems, const PlanMemory&,
                      Stream& stream) override {
    constexpr int64_t kMostBlocks = 1 << 16;
    for (const RowsProblem* problem : problems) {
      if (problem->count == 0) continue;
      const TableView& table = problem->table;
      RowsArguments arguments = {.problem = *problem, .cache = CacheOf(table)};
      arguments.items = problem->action == RowsAction::kListKeys
                            ? static_cast<int64_t>(table.keys.slot_count)
                            : problem->count;
      if (problem->action == RowsAction::kWrite && problem->data != nullptr) {
        const uintptr_t bits = table.row_bytes() | reinterpret_cast<uintptr_t>(problem->data);
        arguments.unit_bytes = bits % 16 == 0 ? 16 : (bits % 4 == 0 ? 4 : 1);
        arguments.lane_bits =
            LaneBits(table.row_bytes() / arguments.unit_bytes, backend_.wave_size);
      }
      arguments.blocks = static_cast<int>(
          std::min(GroupsOf(arguments.items, kThreads >> arguments.lane_bits), kMostBlocks));
      SW_RETURN_IF_ERROR(backend_.launch_rows(arguments, stream));
    }
    return absl::OkStatus();
  }

 private:
  const Backend backend_;
};

}  // namespace

std::unique_ptr<UpdateKernel> MakeUpdate(Backend backend) {
  return std::make_unique<UpdatePlanner>(std::move(backend));
}

std::unique_ptr<RowsKernel> MakeRows(Backend backend) {
  return std::make_unique<RowsPlanner>(std::move(backend));
}

}  // namespace sidewarp::kernels::wave::update
