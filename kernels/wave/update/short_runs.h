// Finds the runs among the sorted terms. It steps the short ones, and cuts the others into chunks.
//
// A wave takes the runs that start within its window of kWaveSize terms. First each lane looks at
// one term, so the work that a row needs only once is done for many rows at a time. Then groups of
// lanes take a run each.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_SHORT_RUNS_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_SHORT_RUNS_H_

#include "kernels/wave/update/step.h"

namespace sidewarp::kernels::wave::update {

struct alignas(16) ShortRun {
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

// The first position from `begin` on whose row is not `row`, or `end`. The whole wave calls it.
SW_WAVE_FN int EndOfRun(const RowTerm* sorted, uint32_t row, int begin, int end) {
  for (int step = 1; begin < end; step = (end - begin + kWaveSize - 1) / kWaveSize) {
    const int probe = begin + LaneIndex() * step;
    const int inside = CountOnes(Ballot(probe < end && sorted[probe].row == row));
    if (inside == 0) return begin;
    if (inside < kWaveSize && begin + inside * step < end) end = begin + inside * step;
    begin += (inside - 1) * step + 1;
  }
  return end;
}

// The whole wave calls it, and the lanes that have a run say so by a `run_terms` above 0. Only the
// last run of a window can have several chunks.
SW_WAVE_FN void ListChunks(const Arguments& arguments, int table, int run_begin, int run_terms) {
  const uint64_t runs = Ballot(run_terms > 0);
  if (runs == 0) return;
  const int count = ChunksOf(run_terms);
  const uint64_t several = Ballot(count > 1);
  const int further = several == 0 ? 0 : Shuffle(count, LowestOne(several)) - 1;
  Chunk* const chunks = arguments.chunks + RankAmong(runs) +
                        TakeNumbers(arguments.counters->chunk_count, CountOnes(runs) + further);
  for (int i = 0; i < count; ++i) chunks[i] = {table, run_begin, run_terms, i};
  if (count > 1) arguments.finished_chunks[run_begin / kChunkTerms] = 0;
}

// Fills in the window that starts at the sorted term `first`, and returns its number of short runs.
SW_WAVE_FN int FindRuns(const Arguments& arguments, int table_number, int first, Window& window) {
  TablePlan& table = arguments.tables[table_number];
  const RowTerm* const sorted = arguments.buffers[0];
  const bool scaled = arguments.findings->scaled;
  const int lane = LaneIndex();
  const int position = first + lane;
  const int table_end = table.first_term + table.term_count;

  const bool inside = position < table_end;
  const RowTerm own = inside ? sorted[position] : RowTerm{table.row_count, 0};
  const uint32_t row = own.row;
  const uint32_t before = inside && position > table.first_term ? sorted[position - 1].row : ~row;
  const uint32_t beyond =
      first + kWaveSize < table_end ? sorted[first + kWaveSize].row : table.row_count;
  const Term term = inside ? TermOf(arguments, scaled, own) : Term{};
  const bool head = row != before && row != table.row_count;
  if (Ballot(head) == 0) return 0;
  window.terms[lane] = term;

  const uint64_t later_starts = Ballot(row != before) >> lane >> 1;
  int end = later_starts != 0 ? lane + 1 + LowestOne(later_starts) : kWaveSize;
  if (Ballot(head && row == beyond) != 0) {
    const int last_end = EndOfRun(sorted, beyond, first + kWaveSize, table_end) - first;
    if (row == beyond) end = last_end;
    if (kWaveSize + lane < last_end) {
      window.terms[kWaveSize + lane] = TermOf(arguments, scaled, sorted[position + kWaveSize]);
    }
  }

  const bool is_short = head && end - lane <= kWaveSize && !table.wide();
  ListChunks(arguments, table_number, position, head && !is_short ? end - lane : 0);
  const uint64_t shorts = Ballot(is_short);
  const int rank = RankAmong(shorts);
  const int first_slot = Staged(table) ? TakeNumbers(table.staged_count, CountOnes(shorts)) : 0;
  if (is_short) {
    window.runs[rank] = {PlacesOf(arguments, table, row, first_slot + rank), term, lane + 1, end};
  }
  WaveBarrier();
  return CountOnes(shorts);
}

SW_WAVE_FN void StepShortRuns(const Arguments& arguments, const TablePlan& table, Form row_form,
                              Form grad_form, const Window& window, int run_count) {
  const int lane_bits = table.short_lane_bits();
  const int lane = LaneIndex() & ((1 << lane_bits) - 1);
  const float inverse_dim = 1 / static_cast<float>(table.dim);
  const int dim = table.dim;

  for (int first = 0; first < run_count; first += kWaveSize >> lane_bits) {
    // A group with no run of its own goes through the motions of one, with no columns.
    const int own = first + (LaneIndex() >> lane_bits);
    const bool has_run = own < run_count;
    const ShortRun run = window.runs[has_run ? own : first];
    const auto columns = [&](int piece) {
      const int column = (lane + (piece << lane_bits)) * kPieceColumns;
      return Columns{column, has_run ? dim - column : 0};
    };
    Piece sums[kShortRunPieces];
    const auto add = [&](const Term& term) {
      const std::byte* const grad = arguments.grads + int64_t{term.grad} * ElementBytes(grad_form);
      LoadedPiece loaded[kShortRunPieces];
#pragma unroll
      for (int i = 0; i < kShortRunPieces; ++i) loaded[i] = LoadPiece(grad_form, grad, columns(i));
#pragma unroll
      for (int i = 0; i < kShortRunPieces; ++i) {
        AddScaled(sums[i], term.scale, Decode(grad_form, loaded[i]));
      }
    };

    LoadedPiece old[kShortRunPieces];
#pragma unroll
    for (int i = 0; i < kShortRunPieces; ++i) {
      old[i] = LoadPiece(row_form, run.places.from, columns(i));
    }
    const float moment = LoadMoment(run.places);
    // The group's next row, and no more: fetching the whole window at once is slower.
    if (const int next = own + (kWaveSize >> lane_bits);
        next < run_count && lane * kPrefetchBytes < dim * ElementBytes(row_form)) {
      Prefetch(window.runs[next].places.from + int64_t{lane} * kPrefetchBytes);
    }
    add(run.first);
#pragma unroll 1
    for (int next = run.next; next < run.end && has_run; ++next) add(window.terms[next]);

    float squares = 0;
#pragma unroll
    for (const Piece& sum : sums) squares += SumOfSquares(sum);
    const float rate = StepMoment(arguments, run.places, moment, SumOverRow(squares, lane_bits),
                                  inverse_dim, has_run && lane == 0);
#pragma unroll
    for (int i = 0; i < kShortRunPieces; ++i) {
      StepPiece(row_form, run.places, columns(i), old[i], rate, sums[i]);
    }
  }
}

// Calls `visit` with the Form of whole pieces of `dtype`, as a constant.
template <bool kHalves, class Visitor>
SW_WAVE_FN void VisitWholeForm(DType dtype, Visitor visit) {
  if (!kHalves && dtype == DType::kFloat32) {
    visit.template operator()<Form{DType::kFloat32, kPieceColumns}>();
  } else if (dtype == DType::kFloat16) {
    visit.template operator()<Form{DType::kFloat16, kPieceColumns}>();
  } else {
    visit.template operator()<Form{DType::kBFloat16, kPieceColumns}>();
  }
}

// For the tables whose all_halves() is kHalves.
template <bool kHalves>
SW_WAVE_FN void ShortRuns(const Arguments& arguments, ShortRunsShared& shared) {
  const bool refused = arguments.findings->report.bad.count > 0 && !arguments.skip_bad_ids;
  const int number = FindOwner(arguments.tables, arguments.table_count, BlockIndex());
  const TablePlan& table = arguments.tables[number];
  if (refused || table.all_halves() != kHalves) return;
  const int wave = ThreadIndex() / kWaveSize;
  Window& window = shared.windows[wave];
  const int first = (BlockIndex() - table.first_block) * kThreads + wave * kWaveSize;
  const int runs = FindRuns(arguments, number, table.first_term + first, window);

  if (!kHalves && !table.whole()) {
    return StepShortRuns(arguments, table, table.row_form, table.grad_form, window, runs);
  }
  VisitWholeForm<kHalves>(table.row_form.dtype, [&]<Form kRows>() {
    VisitWholeForm<kHalves>(table.grad_form.dtype, [&]<Form kGrads>() {
      if constexpr (kHalves == (kRows.packed() && kGrads.packed())) {
        StepShortRuns(arguments, table, kRows, kGrads, window, runs);
      }
    });
  });
}

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_SHORT_RUNS_H_
