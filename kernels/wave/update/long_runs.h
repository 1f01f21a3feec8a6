// Steps the runs that are too long, or whose rows are too wide, for a group of lanes.
//
// A wave adds up a chunk. If the run has several, the wave that finishes last adds up their sums,
// in their order, so no bit depends on which wave that is.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_LONG_RUNS_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_LONG_RUNS_H_

#include "kernels/wave/update/step.h"

namespace sidewarp::kernels::wave::update {

inline constexpr int kTermsInFlight = 4;  // For each group.
inline constexpr Form kSumForm = {DType::kFloat32, kPieceColumns};

// The first sorted term of a run's chunk, or for the index after the last, the run's end.
SW_WAVE_FN int ChunkBegin(const Chunk& run, int index) {
  return run.run_begin + static_cast<int>(int64_t{run.run_terms} * index / ChunksOf(run.run_terms));
}

SW_WAVE_FN uint32_t PartialSumOf(const TablePlan& table, const Chunk& run, int index) {
  return (ChunkBegin(run, index) - table.first_term) / kFewestChunkTerms;
}

// Adds up the terms of `chunk`, or else the partial sums of its run. The wave's groups take them in
// turns, and all get the total.
SW_WAVE_FN Piece AddUp(const Arguments& arguments, const TablePlan& table, const Chunk& chunk,
                       bool partial_sums, Columns columns) {
  const Form form = partial_sums ? kSumForm : table.grad_form;
  const std::byte* const base =
      partial_sums ? reinterpret_cast<const std::byte*>(table.partial_sums) : arguments.grads;
  const int64_t stride = (partial_sums ? WholePieces(table.dim) : 1) * ElementBytes(form);
  const int begin = partial_sums ? 0 : ChunkBegin(chunk, chunk.index);
  const int end = partial_sums ? ChunksOf(chunk.run_terms) : ChunkBegin(chunk, chunk.index + 1);
  const bool scaled = arguments.findings->scaled;
  const int lane_bits = table.lane_bits;
  const int groups = kWaveSize >> lane_bits;

  Piece sum;
  for (int first = begin; first < end; first += kWaveSize) {
    Term own = {};
    if (const int at = first + LaneIndex(); at < end) {
      own = partial_sums ? Term{PartialSumOf(table, chunk, at), 1}
                         : TermOf(arguments, scaled, arguments.buffers[0][at]);
    }
    const int count = end - first < kWaveSize ? end - first : kWaveSize;
    for (int turn = 0; turn < count; turn += kTermsInFlight * groups) {
      LoadedPiece loaded[kTermsInFlight];
      float scales[kTermsInFlight];
#pragma unroll
      for (int i = 0; i < kTermsInFlight; ++i) {
        const int lane = turn + i * groups + (LaneIndex() >> lane_bits);
        const uint32_t offset = Shuffle(own.grad, lane % kWaveSize);
        scales[i] = Shuffle(own.scale, lane % kWaveSize);
        if (lane < count) loaded[i] = LoadPiece(form, base + offset * stride, columns);
        if (lane >= count) scales[i] = 0;
      }
#pragma unroll
      for (int i = 0; i < kTermsInFlight; ++i) AddScaled(sum, scales[i], Decode(form, loaded[i]));
    }
  }
  for (int gap = 1 << lane_bits; gap < kWaveSize; gap *= 2) {
#pragma unroll
    for (float& value : sum.at) value += Shuffle(value, LaneIndex() ^ gap);
  }
  return sum;
}

// Whether this wave is the last to finish a chunk of the run, and so sees all its partial sums.
SW_WAVE_FN bool FinishChunk(const Arguments& arguments, const Chunk& chunk) {
  DeviceFence();
  WaveBarrier();
  const int before = TakeNumbers(arguments.finished_chunks[chunk.run_begin / kChunkTerms], 1);
  if (before + 1 < ChunksOf(chunk.run_terms)) return false;
  DeviceFence();
  return true;
}

SW_WAVE_FN void StepChunk(const Arguments& arguments, const Chunk& chunk) {
  TablePlan& table = arguments.tables[chunk.table];
  const int lanes = 1 << table.lane_bits;
  const bool first_group = LaneIndex() < lanes;
  const int turn_columns = lanes * kPieceColumns;
  const int turns = (table.dim - 1) / turn_columns + 1;
  const auto columns_of = [&](int turn) {
    const int first = turn * turn_columns + (LaneIndex() & (lanes - 1)) * kPieceColumns;
    return Columns{first, table.dim - first};
  };

  const bool several = chunk.run_terms > kChunkTerms;
  if (several) {
    auto* const to = reinterpret_cast<std::byte*>(
        table.partial_sums + PartialSumOf(table, chunk, chunk.index) * WholePieces(table.dim));
    for (int turn = 0; turn < turns; ++turn) {
      const Columns columns = columns_of(turn);
      const Piece sum = AddUp(arguments, table, chunk, /*partial_sums=*/false, columns);
      if (first_group) StorePiece(kSumForm, Encode(kSumForm.dtype, sum, columns, 0), to, columns);
    }
    if (!FinishChunk(arguments, chunk)) return;
  }

  const int slot = Staged(table) ? TakeNumbers(table.staged_count, 1) : 0;
  const uint32_t row = arguments.buffers[0][chunk.run_begin].row;
  const RowPlaces places = PlacesOf(arguments, table, row, slot);

  const float moment = LoadMoment(places);

  // Adagrad needs the whole gradient before it can step a column. So the turns go there and back,
  // and the gradient of each but the last is added up twice.
  Piece sum;
  float squares = 0;
  float rate = arguments.learning_rate;
  for (int visit = places.moment_to == nullptr ? turns - 1 : 0; visit < 2 * turns - 1; ++visit) {
    const Columns columns = columns_of(visit < turns ? visit : 2 * turns - 2 - visit);
    const bool steps = visit >= turns - 1;
    const Columns own = {columns.first, steps && first_group ? columns.count : 0};
    const LoadedPiece old = LoadPiece(table.row_form, places.from, own);
    sum = AddUp(arguments, table, chunk, several, columns);
    squares += SumOfSquares(sum);
    if (visit == turns - 1) {
      WaveBarrier();  // Every lane has the old moment.
      rate = StepMoment(arguments, places, moment, SumOverRow(squares, table.lane_bits),
                        1 / static_cast<float>(table.dim), LaneIndex() == 0);
    }
    if (steps) StepPiece(table.row_form, places, own, old, rate, sum);
  }
}

SW_WAVE_FN void LongRuns(const Arguments& arguments) {
  constexpr int kWaves = kThreads / kWaveSize;
  const auto count = static_cast<int>(arguments.counters->chunk_count);
  for (int i = BlockIndex() * kWaves + ThreadIndex() / kWaveSize; i < count;
       i += arguments.long_run_blocks * kWaves) {
    const Chunk chunk = arguments.chunks[i];
    StepChunk(arguments, chunk);
  }
}

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_LONG_RUNS_H_
