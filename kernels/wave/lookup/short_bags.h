// What a wave does with its share of a tile's bags. It waits for their bounds, unless they are
// alike, then for their ids, and from then on only for rows.
#ifndef SIDEWARP_KERNELS_WAVE_LOOKUP_SHORT_BAGS_H_
#define SIDEWARP_KERNELS_WAVE_LOOKUP_SHORT_BAGS_H_

#include "kernels/wave/lookup/block_memory.h"

namespace sidewarp::kernels::wave::lookup {

// The groups take turns at the window's `bags`, which give the results from `first_result` on.
template <class Reader, bool kMax>
SW_WAVE_FN void PoolBags(const Tile& tile, WaveMemory& memory, int first_result, int bags) {
  const Window& window = memory.window;
  const Seat seat = FindSeat(tile.feature);
  const Piece piece = PieceOf<Reader>(tile, seat.lane);
  const Outlet outlet = FindOutlet<Reader::kColumns>(tile);
#pragma unroll 1
  for (int first = 0; first < bags; first += tile.feature.wave_groups) {
    const int bag = first + seat.group;
    Pooled pooled = EmptyPool(kMax);
    if (bag < bags && piece.count > 0) {
      PoolRows<Reader, kMax>(window, window.cuts[bag], window.cuts[bag + 1], piece, pooled);
      const auto rows = static_cast<float>(window.cuts[bag + 1] - window.cuts[bag]);
      Finish<Reader::kColumns>(kMax ? Pooling::kMax : tile.feature.pooling, rows, pooled);
    }
    WriteResult<Reader::kColumns>(tile, outlet, seat, bag < bags, first_result + bag, pooled,
                                  memory.slices);
  }
}

// The same bits, for sums and means of at most one row. One at a time they would leave too few rows
// in flight.
template <class Reader>
SW_WAVE_FN void CopySingles(const Tile& tile, WaveMemory& memory, int first_result, int bags) {
  const Window& window = memory.window;
  const Seat seat = FindSeat(tile.feature);
  const Piece piece = PieceOf<Reader>(tile, seat.lane);
  const Outlet outlet = FindOutlet<Reader::kColumns>(tile);
  const int groups = tile.feature.wave_groups;
#pragma unroll 1
  for (int first = 0; first < bags; first += kSingles * groups) {
    typename Reader::Loaded loaded[kSingles] = {};
    float weights[kSingles] = {};
#pragma unroll
    for (int i = 0; i < kSingles; ++i) {
      const int bag = Min(first + i * groups + seat.group, bags);
      const int slot = window.cuts[bag];
      if (bag < bags && slot < window.cuts[bag + 1] && piece.count > 0) {
        loaded[i] = Reader::Load(reinterpret_cast<const std::byte*>(window.row[slot]), piece);
        weights[i] = window.weight[slot];
      }
    }
    ScheduleBarrier();
#pragma unroll
    for (int i = 0; i < kSingles; ++i) {
      const int bag = first + i * groups + seat.group;
      Pooled sum = EmptyPool(/*max=*/false);
      PoolLoaded<Reader, false, 1>(&loaded[i], &weights[i], piece, sum);
      WriteResult<Reader::kColumns>(tile, outlet, seat, bag < bags, first_result + bag, sum,
                                    memory.slices);
    }
  }
}

// Asks for the ids that bags [first, end) probably have.
SW_WAVE_FN void PrefetchIds(const Tile& tile, int first, int end) {
  const FeaturePlan& feature = tile.feature;
  constexpr int kStep = kPrefetchBytes / sizeof(int64_t);
  const int index = LaneIndex() * kStep;
  const int64_t id = feature.first_id + int64_t{first} * feature.mean_length + index;
  const int shift = tile.problem.id_dtype == DType::kInt32 ? 2 : 3;
  if (tile.problem.ids_are_near && index < (end - first) * feature.mean_length &&
      id < tile.problem.id_count) {
    Prefetch(static_cast<const std::byte*>(tile.ids) + (id << shift));
  }
}

// Pools as many of the bags [first, end) as fit in a window, or passes over a long one, and returns
// how many that was. Lane i looks after bag first + i.
template <int kVariant>
SW_WAVE_FN int RunWindow(Shared& shared, int first, int end) {
  const Tile& tile = shared.tile;
  const int own = Min(first + LaneIndex(), end - 1);
  const int64_t length = tile.feature.mean_length;
  int64_t begin = tile.feature.first_id + first * length;
  int64_t own_begin = tile.feature.first_id + own * length;
  int64_t own_end = own_begin + length;
  if (!tile.problem.exact_lengths || length == 0) {
    begin = tile.offsets[first];
    own_begin = tile.offsets[own];
    own_end = tile.offsets[own + 1];
    PrefetchIds(tile, first, end);
  }
  const uint64_t stops = Ballot(own_end - own_begin > kMaxShortBag || own_end - begin > kWindowIds);
  const int bags = stops == 0 ? end - first : Min(LowestOne(stops), end - first);
  if (bags == 0) [[unlikely]] {
    if (LaneIndex() == 0) AtomicAdd(&shared.long_bags, 1);
    return 1;
  }
  const bool singles = Ballot(own_end - own_begin > 1) == 0;

  WaveMemory& memory = shared.waves[WaveIndex()];
  const auto cut = static_cast<int>(own_end - begin);
  FillWindow(tile, begin, Shuffle(cut, bags - 1), bags, cut, memory.window, shared.found());
  VisitPooling<kVariant>(tile.feature, [&]<class Reader>(Reader, auto max) {
    if constexpr (!max && !Reader::kOdd) {
      if (singles) return CopySingles<Reader>(tile, memory, first, bags);
    }
    PoolBags<Reader, max>(tile, memory, first, bags);
  });
  WaveBarrier();
  return bags;
}

template <int kVariant>
SW_WAVE_FN void RunShortBags(Shared& shared) {
  const Tile& tile = shared.tile;
  const auto wave_bags = [&] { return (tile.feature.tile_bags + kWaves - 1) / kWaves; };
#pragma unroll 1
  for (int bag = WaveIndex() * wave_bags();;) {
    // Worked out anew, as the rows leave no register to keep it in.
    const int end = Min(ResultCount(tile), (WaveIndex() + 1) * wave_bags());
    if (bag >= end) return;
    bag += RunWindow<kVariant>(shared, tile.first_result + bag, tile.first_result + end);
  }
}

}  // namespace sidewarp::kernels::wave::lookup

#endif  // SIDEWARP_KERNELS_WAVE_LOOKUP_SHORT_BAGS_H_
