#include "kernels/cpu/update/update.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/cpu/update/sort_terms.h"
#include "kernels/cpu/update/step_row.h"
#include "kernels/update_layout.h"

namespace sidewarp::kernels::cpu {
namespace {

// Fewer are done before sleeping threads would have woken.
constexpr int64_t kThreadedTerms = 4096;
// Tens of microseconds of a step.
constexpr size_t kPieceTerms = 1024;
// How many terms ahead their rows are fetched, and how much of each.
constexpr size_t kTermsAhead = 8;
constexpr int64_t kFetchedBytes = 512;
constexpr int64_t kLineBytes = 64;

// The sort leaves its report, and then each table's terms.
Term* TermsIn(std::byte* sorted) { return reinterpret_cast<Term*>(sorted + sizeof(LookupReport)); }

// Whole runs of one table's sorted terms.
struct StepPiece {
  size_t feature;
  std::span<const Term> terms;
};

class CpuUpdate final : public UpdateKernel {
 public:
  explicit CpuUpdate(ThreadPool& pool) : pool_(pool), floats_(pool.size()) {}

  absl::Status Check(const UpdateProblem& problem) const override {
    return CheckUpdate(problem.lookup);
  }
  uint32_t ClassOf(const UpdateProblem&) const override { return 0; }
  size_t PlanBytes(const UpdateProblem&) const override { return 0; }

  UpdateMemory MemoryOf(const UpdateProblem& problem) const override {
    const size_t bytes = UpdateLayout(problem.lookup).term_count * sizeof(Term);
    return {.sorted_bytes = sizeof(LookupReport) + bytes, .scratch_bytes = bytes};
  }

  absl::Status Launch(std::span<const UpdateProblem* const> problems, const PlanMemory&,
                      Stream&) override {
    for (const UpdateProblem* problem : problems) {
      const UpdateLayout layout(problem->lookup);
      auto& report = *reinterpret_cast<LookupReport*>(problem->sorted);
      if (problem->sort) report = Sort(*problem, layout);
      *problem->lookup.report = report;
      if (!problem->step) continue;
      if (problem->staged) {
        for (const UpdateTarget& target : problem->targets) *target.staged.count = 0;
      }
      if (report.bad.count == 0 || problem->skip_bad_ids) Step(*problem, layout);
    }
    return absl::OkStatus();
  }

 private:
  void ForEach(size_t tasks, const UpdateLayout& layout, ThreadPool::Task task) {
    pool_.Run(tasks, layout.term_count >= kThreadedTerms, task);
  }

  LookupReport Sort(const UpdateProblem& problem, const UpdateLayout& layout) {
    const LookupProblem& lookup = problem.lookup;
    Term* const terms = TermsIn(problem.sorted);
    std::vector<LookupReport> reports(layout.features.size());
    ForEach(layout.features.size(), layout, [&](uint64_t i, size_t) {
      const UpdateLayout::Feature& place = layout.features[i];
      reports[i] = ListTerms(lookup, lookup.features[i], place, terms + place.first_term);
    });
    ForEach(layout.tables.size(), layout, [&](uint64_t i, size_t) {
      const UpdateLayout::Table& table = layout.tables[i];
      SortTerms(std::span(terms + table.first_term, table.term_count),
                lookup.features[table.feature].table.row_count,
                reinterpret_cast<Term*>(problem.scratch) + table.first_term);
    });

    LookupReport all;
    for (const LookupReport& report : reports) {
      all.bad.first_position = std::min(all.bad.first_position, report.bad.first_position);
      all.bad.count += report.bad.count;
      all.unknown_ids += report.unknown_ids;
    }
    return all;
  }

  // A run is never cut, so its bits do not depend on the threads.
  void Step(const UpdateProblem& problem, const UpdateLayout& layout) {
    std::vector<StepPiece> pieces;
    for (const UpdateLayout::Table& table : layout.tables) {
      const Term* begin = TermsIn(problem.sorted) + table.first_term;
      const Term* const skipped = std::ranges::lower_bound(
          begin, begin + table.term_count, problem.lookup.features[table.feature].table.row_count,
          {}, &Term::row);
      while (begin < skipped) {
        const Term* const last = begin + std::min<size_t>(kPieceTerms, skipped - begin) - 1;
        const Term* const end = std::ranges::upper_bound(last, skipped, last->row, {}, &Term::row);
        pieces.push_back({table.feature, {begin, end}});
        begin = end;
      }
    }
    ForEach(pieces.size(), layout,
            [&](uint64_t i, size_t worker) { StepRuns(problem, pieces[i], floats_[worker]); });
  }

  static void StepRuns(const UpdateProblem& problem, const StepPiece& piece,
                       std::vector<float>& floats) {
    const TableView& table = problem.lookup.features[piece.feature].table;
    const UpdateTarget& target = problem.targets[piece.feature];
    const bool adagrad = problem.optimizer == Optimizer::kRowwiseAdagrad;
    auto* const rows = static_cast<std::byte*>(const_cast<void*>(table.rows));
    const int64_t row_bytes = table.row_bytes();
    floats.resize(std::max(floats.size(), StepScratchFloats(table.dim)));

    const std::span<const Term> terms = piece.terms;
    for (size_t begin = 0, end = 0; begin < terms.size(); begin = end) {
      const int64_t row = terms[begin].row;
      while (end < terms.size() && terms[end].row == row) ++end;
      const int64_t ahead = terms[std::min(end + kTermsAhead, terms.size() - 1)].row;
      for (int64_t at = 0; at < std::min(row_bytes, kFetchedBytes); at += kLineBytes) {
        __builtin_prefetch(rows + ahead * row_bytes + at);
      }
      if (adagrad) __builtin_prefetch(target.moments + ahead);

      std::byte* to = rows;
      float* moments = target.moments;
      int64_t index = row;
      if (problem.staged) {
        to = static_cast<std::byte*>(target.staged.data);
        moments = target.staged.moments;
        index = std::atomic_ref(*target.staged.count)++;
        target.staged.rows[index] = row;
      }
      const float moment =
          StepRow(problem, table, terms.subspan(begin, end - begin),
                  adagrad ? target.moments[row] : 0, to + index * row_bytes, floats.data());
      if (adagrad) moments[index] = moment;
    }
  }

  ThreadPool& pool_;
  std::vector<std::vector<float>> floats_;  // One for each worker.
};

}  // namespace

std::unique_ptr<UpdateKernel> MakeUpdate(ThreadPool& pool) {
  return std::make_unique<CpuUpdate>(pool);
}

}  // namespace sidewarp::kernels::cpu
