// What short and long runs share: their terms, and the step of their row.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_STEP_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_STEP_H_

#include "kernels/wave/update/lanes.h"
#include "kernels/wave/update/piece.h"

namespace sidewarp::kernels::wave::update {

SW_WAVE_FN Term TermOf(const Arguments& arguments, bool scaled, RowTerm sorted) {
  return scaled ? arguments.terms[sorted.source] : Term{sorted.source, 1};
}

// Where a row comes from and goes to.
struct RowPlaces {
  const std::byte* from;
  std::byte* to;
  std::byte* cached;         // Null, or a second place to write it.
  const float* moment_from;  // Both are null for SGD.
  float* moment_to;
  uint32_t noise;
};

SW_WAVE_FN bool Staged(const TablePlan& table) { return table.staged.count != nullptr; }

// `slot` is the row's place among the staged rows, if there are any.
SW_WAVE_FN RowPlaces PlacesOf(const Arguments& arguments, const TablePlan& table, uint32_t row,
                              int slot) {
  const int64_t row_bytes = table.row_bytes();
  std::byte* const home = table.rows + row * row_bytes;
  std::byte* const cached = CachedCopy(table.cache, row, row_bytes);
  const bool adagrad = table.moments != nullptr;
  RowPlaces places = {.from = cached != nullptr ? cached : home,
                      .to = home,
                      .cached = cached,
                      .moment_from = adagrad ? table.moments + row : nullptr,
                      .moment_to = adagrad ? table.moments + row : nullptr,
                      .noise = RowNoise(arguments.seed, row)};
  if (Staged(table)) {
    table.staged.rows[slot] = row;
    places.to = static_cast<std::byte*>(table.staged.data) + slot * row_bytes;
    places.cached = nullptr;
    if (adagrad) places.moment_to = table.staged.moments + slot;
  }
  return places;
}

// Adds up `value` over each group of 2^lane_bits lanes. The whole wave calls it.
SW_WAVE_FN float SumOverRow(float value, int lane_bits) {
#pragma unroll
  for (int bit = 0; 1 << bit < kWaveSize; ++bit) {
    if (bit == lane_bits) break;
    value += Shuffle(value, LaneIndex() ^ (1 << bit));
  }
  return value;
}

// Best called just before the step: rows stream through the caches within microseconds, and storing
// a moment whose line has left them fetches it again.
SW_WAVE_FN float LoadMoment(const RowPlaces& places) {
  return places.moment_from == nullptr ? 0 : *places.moment_from;
}

// The factor of a row's gradient, the sum of whose squares is given. One lane `stores` the moment.
SW_WAVE_FN float StepMoment(const Arguments& arguments, const RowPlaces& places, float old_moment,
                            float squares, float inverse_dim, bool stores) {
  if (places.moment_to == nullptr) return arguments.learning_rate;
  const float moment = MulAdd(squares, inverse_dim, old_moment);
  if (stores) *places.moment_to = moment;
  return AdagradRate(arguments.learning_rate, SquareRoot(moment), arguments.epsilon);
}

SW_WAVE_FN void StepPiece(Form form, const RowPlaces& places, Columns columns,
                          const LoadedPiece& old, float rate, const Piece& gradient) {
  Piece piece = Decode(form, old);
  AddScaled(piece, -rate, gradient);
  const LoadedPiece encoded = Encode(form.dtype, piece, columns, places.noise);
  StorePiece(form, encoded, places.to, columns);
  if (places.cached != nullptr) StorePiece(form, encoded, places.cached, columns);
}

}  // namespace sidewarp::kernels::wave::update

#endif  // SIDEWARP_KERNELS_WAVE_UPDATE_STEP_H_
