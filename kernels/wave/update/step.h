// What short and long runs share: their terms, and the step of their row.
#ifndef SIDEWARP_KERNELS_WAVE_UPDATE_STEP_H_
#define SIDEWARP_KERNELS_WAVE_UPDATE_STEP_H_

#include "kernels/wave/search.h"
#include "kernels/wave/update/piece.h"

namespace sidewarp::kernels::wave::update {

SW_WAVE_FN Term SortedTerm(const Arguments& arguments, bool scaled, int position) {
  const uint32_t value = arguments.sorted_values[position];
  return scaled ? arguments.terms[value] : Term{value, 1};
}

// Where a row comes from and goes to.
struct alignas(16) RowPlaces {
  const std::byte* from;
  std::byte* to;
  std::byte* cached;  // Null, or a second place to write it.
  float* moment_to;   // Null for SGD.
  float moment;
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
                      .moment_to = adagrad ? table.moments + row : nullptr,
                      .moment = adagrad ? table.moments[row] : 0,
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
  for (int bit = 0; bit < lane_bits; ++bit) value += Shuffle(value, LaneIndex() ^ (1 << bit));
  return value;
}

// The factor of a row's gradient, the sum of whose squares is given. One lane `stores` the moment.
SW_WAVE_FN float StepMoment(const Arguments& arguments, const RowPlaces& places, float squares,
                            float inverse_dim, bool stores) {
  if (places.moment_to == nullptr) return arguments.learning_rate;
  const float moment = MulAdd(squares, inverse_dim, places.moment);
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
