#include "kernels/hip/sort/sort.h"

#include <algorithm>
#include <span>

#include "absl/log/check.h"
#include "kernels/hip/sort/plan.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {
namespace {

int TilesOf(int count) { return (count - 1) / sort::kTilePairs + 1; }

}  // namespace

// Totals, counts, and a second place for the keys and for the values.
size_t SortScratchBytes(int count) {
  return sizeof(uint32_t) * (size_t{sort::kDigits} * (1 + TilesOf(count)) + size_t{2} * count);
}

absl::Status SortPairs(Launcher& launcher, const wave::update::SortJob& job, Stream& stream) {
  CHECK_GE(job.scratch.size(), SortScratchBytes(job.count));
  sort::Pass pass = {
      .keys = job.keys, .values = job.values, .count = job.count, .tiles = TilesOf(job.count)};
  pass.totals = reinterpret_cast<uint32_t*>(job.scratch.data());
  pass.counts = pass.totals + sort::kDigits;
  uint32_t* const spare = pass.counts + int64_t{sort::kDigits} * pass.tiles;
  const auto launch = [&](std::string_view kernel, int blocks) {
    return launcher.Launch(kernel, blocks, sort::kThreads, std::as_bytes(std::span(&pass, 1)),
                           stream);
  };

  const int passes = std::max(1, (job.key_bits + sort::kDigitBits - 1) / sort::kDigitBits);
  for (int left = passes; left > 0; --left) {
    // The two places take turns, so that the last pass fills the caller's.
    pass.moved_keys = left % 2 == 1 ? job.sorted_keys : spare;
    pass.moved_values = left % 2 == 1 ? job.sorted_values : spare + job.count;
    pass.mask = (1U << std::min(sort::kDigitBits, job.key_bits - pass.shift)) - 1;
    if (pass.tiles > 1) {
      SW_RETURN_IF_ERROR(launch("CountDigits", pass.tiles));
      SW_RETURN_IF_ERROR(launch("ScanCounts", sort::kDigits / sort::kWaves));
    }
    SW_RETURN_IF_ERROR(launch("MovePairs", pass.tiles));
    pass.keys = pass.moved_keys;
    pass.values = pass.moved_values;
    pass.shift += sort::kDigitBits;
  }
  return absl::OkStatus();
}

}  // namespace sidewarp::kernels::hip
