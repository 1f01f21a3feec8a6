// Brings a row of a host table into its cache.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_ROW_COPY_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_ROW_COPY_H_

#include "kernels/wave/lookup/plan.h"
#include "kernels/wave/primitives.h"
#include "kernels/wave/search.h"

namespace sidewarp::kernels::wave::lookup {

template <class Word>
SW_WAVE_FN void CopyWords(const std::byte* from, int64_t bytes, std::byte* to) {
  constexpr int64_t kBytes = sizeof(Word);
  for (int64_t at = LaneIndex() * kBytes; at < bytes; at += kWaveSize * kBytes) {
    *reinterpret_cast<Word*>(to + at) = *reinterpret_cast<const Word*>(from + at);
  }
}

// The whole wave calls this.
SW_WAVE_FN void CopyRow(const UpkeepPlan& plan, int64_t row, std::byte* to) {
  const std::byte* const from = plan.rows + row * plan.row_bytes;
  if (plan.row_bytes % sizeof(Quad) == 0) {
    CopyWords<Vector<uint32_t, 4>>(from, plan.row_bytes, to);
  } else if (plan.row_bytes % sizeof(uint32_t) == 0) {
    CopyWords<uint32_t>(from, plan.row_bytes, to);
  } else {
    CopyWords<uint8_t>(from, plan.row_bytes, to);
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_ROW_COPY_H_
