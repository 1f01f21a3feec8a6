// Finds the runs among the sorted terms. It steps the short ones, and cuts the others into chunks.
//
// A wave takes the runs that start within its window of kWaveSize terms. First each lane looks at
// one term, so the work that a row needs only once is done for many rows at a time. Then groups of
// lanes take a run each.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_SHORT_RUNS_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_SHORT_RUNS_H_

#include "kernels/wave/update/step.h"

namespace sidewarp::kernels::wave::update {

inline constexpr int kRunsInFlight = 2;  // For each group.

struct ShortRun {
  RowPlaces places;
  Term first;
  int next;  // Its other terms, in the window.
  int end;
};

struct Window {
  ShortRun runs[kWaveSize];
  Term terms[2 * kWaveSize];  // The last run may reach into the next window.
};

struct ShortRunsShared {
  Window windows[kThreads / kWaveSize];
};

// The first position from `begin` on whose key is not `key`, or `end`. The whole wave calls it.
SW_WAVE_FN int EndOfRun(const uint32_t* keys, uint32_t key, int begin, int end) {
  for (int step = 1; begin < end; step = (end - begin + kWaveSize - 1) / kWaveSize) {
    const int probe = begin + LaneIndex() * step;
    const int inside = CountOnes(Ballot(probe < end && keys[probe] == key));
    if (inside == 0) return begin;
    if (inside < kWaveSize && begin + inside * step < end) end = begin + inside * step;
    begin += (inside - 1) * step + 1;
  }
  return end;
}

SW_WAVE_FN void ListChunks(const Arguments& arguments, int table, int run_begin, int run_terms) {
  const int count = ChunksOf(run_terms);
  Chunk* const chunks = arguments.chunks + AtomicAdd(&arguments.counters->chunk_count, count);
  for (int i = 0; i < count; ++i) chunks[i] = {table, run_begin, run_terms, i};
  if (count > 1) arguments.finished_chunks[run_begin / kChunkTerms] = 0;
}

// Fills in the window that starts at the sorted term `first`, and returns its number of short runs.
SW_WAVE_FN int FindRuns(const Arguments& arguments, int table_number, int first, Window& window) {
  TablePlan& table = arguments.tables[table_number];
  const uint32_t* const keys = arguments.sorted_keys;
  const bool scaled = arguments.findings->scaled;
  const int lane = LaneIndex();
  const int position = first + lane;
  const int table_end = table.first_term + table.term_count;

  const bool inside = position < table_end;
  const uint32_t key = inside ? keys[position] : table.skipped_key;
  const uint32_t before = inside && position > 0 ? keys[position - 1] : ~key;
  const uint32_t beyond =
      first + kWaveSize < table_end ? keys[first + kWaveSize] : table.skipped_key;
  const Term term = inside ? SortedTerm(arguments, scaled, position) : Term{};
  const bool head = key != before && key != table.skipped_key;
  if (Ballot(head) == 0) return 0;
  window.terms[lane] = term;

  const uint64_t later_starts = Ballot(key != before) >> lane >> 1;
  int end = later_starts != 0 ? lane + 1 + LowestOne(later_starts) : kWaveSize;
  if (Ballot(head && key == beyond) != 0) {
    const int last_end = EndOfRun(keys, beyond, first + kWaveSize, table_end) - first;
    if (key == beyond) end = last_end;
    if (kWaveSize + lane < last_end) {
      window.terms[kWaveSize + lane] = SortedTerm(arguments, scaled, position + kWaveSize);
    }
  }

  const bool is_short = head && end - lane <= kWaveSize && !table.wide();
  if (head && !is_short) ListChunks(arguments, table_number, position, end - lane);
  const uint64_t shorts = Ballot(is_short);
  const int rank = CountOnes(shorts & ((uint64_t{1} << lane) - 1));
  int first_slot = 0;
  if (Staged(table)) {
    if (lane == 0) first_slot = static_cast<int>(AtomicAdd(&table.staged_count, CountOnes(shorts)));
    first_slot = Shuffle(first_slot, 0);
  }
  if (is_short) {
    window.runs[rank] = {PlacesOf(arguments, table, key - table.first_key, first_slot + rank), term,
                         lane + 1, end};
  }
  WaveBarrier();
  return CountOnes(shorts);
}

template <int kInFlight>
SW_WAVE_FN void StepShortRuns(const Arguments& arguments, const TablePlan& table, Form row_form,
                              Form grad_form, const Window& window, int run_count) {
  const int lane_bits = table.lane_bits;
  const int groups = kWaveSize >> lane_bits;
  const int group = LaneIndex() >> lane_bits;
  const int column = (LaneIndex() - (group << lane_bits)) * kPieceColumns;
  const int columns_left = table.dim - column;
  const float inverse_dim = 1 / static_cast<float>(table.dim);
  const auto load_gradient = [&](const Term& term, Columns columns) {
    return LoadPiece(grad_form, arguments.grads + int64_t{term.grad} * ElementBytes(grad_form),
                     columns);
  };

  for (int first = 0; first < run_count; first += kInFlight * groups) {
    // A group with no run of its own goes through the motions of one, with no columns.
    const auto has_run = [&](int i) { return first + i * groups + group < run_count; };
    const auto run_of = [&](int i) -> const ShortRun& {
      return window.runs[has_run(i) ? first + i * groups + group : first];
    };
    const auto columns_of = [&](int i) { return Columns{column, has_run(i) ? columns_left : 0}; };

    LoadedPiece rows[kInFlight];
    LoadedPiece gradients[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      rows[i] = LoadPiece(row_form, run_of(i).places.from, columns_of(i));
      gradients[i] = load_gradient(run_of(i).first, columns_of(i));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const ShortRun run = run_of(i);
      const Columns columns = columns_of(i);
      Piece sum;
      AddScaled(sum, run.first.scale, Decode(grad_form, gradients[i]));
#pragma unroll 1
      for (int next = run.next; next < run.end && columns.count > 0; ++next) {
        const Term term = window.terms[next];
        AddScaled(sum, term.scale, Decode(grad_form, load_gradient(term, columns)));
      }
      const float rate = StepMoment(arguments, run.places, SumOverRow(SumOfSquares(sum), lane_bits),
                                    inverse_dim, has_run(i) && column == 0);
      StepPiece(row_form, run.places, columns, rows[i], rate, sum);
    }
  }
}

// Calls `visit` with the Form of whole pieces of `dtype`, as a constant.
template <class Visitor>
SW_WAVE_FN void VisitWholeForm(DType dtype, Visitor visit) {
  if (dtype == DType::kFloat32) return visit.template operator()<Form{DType::kFloat32, true}>();
  if (dtype == DType::kFloat16) return visit.template operator()<Form{DType::kFloat16, true}>();
  visit.template operator()<Form{DType::kBFloat16, true}>();
}

SW_WAVE_FN void ShortRuns(const Arguments& arguments, ShortRunsShared& shared) {
  if (arguments.findings->report.bad.count > 0 && !arguments.skip_bad_ids) return;
  const int number = FindOwner(arguments.tables, arguments.table_count, BlockIndex());
  const TablePlan& table = arguments.tables[number];
  const int wave = ThreadIndex() / kWaveSize;
  Window& window = shared.windows[wave];
  const int first = (BlockIndex() - table.first_block) * kThreads + wave * kWaveSize;
  const int runs = FindRuns(arguments, number, table.first_term + first, window);

  if (!table.row_form.whole || !table.grad_form.whole) {
    return StepShortRuns<1>(arguments, table, table.row_form, table.grad_form, window, runs);
  }
  VisitWholeForm(table.row_form.dtype, [&]<Form kRows>() {
    VisitWholeForm(table.grad_form.dtype, [&]<Form kGrads>() {
      StepShortRuns<kRunsInFlight>(arguments, table, kRows, kGrads, window, runs);
    });
  });
}

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_SHORT_RUNS_H_
