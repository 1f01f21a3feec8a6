// The warps that find a block's work and load its tiles. Each blocks on one kind of buffer only.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_PRODUCER_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_PRODUCER_CUH_

#include <cmath>

#include "kernels/cuda/hopper/block_memory.cuh"

namespace sidewarp::kernels::cuda::hopper {

// A block asks for its next item when it has this many tiles of keys left to load: early enough to
// hide the scheduler's trips to memory, late enough that work goes to the block that is free first.
inline constexpr int kTilesOfNotice = 4;

// Items go to blocks in order. Each block's first is its own index, and each item draws one ticket.
SW_DEVICE int64_t DrawItem(const LaunchParameters& launch) {
  int64_t ticket = 0;
  if (Lane() == 0) {
    ticket = atomicAdd(launch.tickets, 1);
    if (ticket == launch.items - 1) *launch.tickets = 0;
  }
  return gridDim.x + __shfl_sync(kAllLanes, ticket, 0);
}

// The segment that holds `item`, searching forward from `start` with a whole warp.
SW_DEVICE int FindSegment(const Segment* segments, int count, int start, int64_t item) {
  for (;; start += kWarpThreads) {
    const bool reached = segments[min(start + Lane(), count - 1)].end_item > item;
    if (const uint32_t lanes = __ballot_sync(kAllLanes, reached)) return start + __ffs(lanes) - 1;
  }
}

SW_DEVICE void Assign(Assignment& assignment, const Request& request, const Work& work,
                      int tile_keys) {
#pragma unroll
  for (int group = 0; group < kMaxConsumers; ++group)
    assignment.group_tiles[group] = GroupTiles(work, group, tile_keys);
  assignment.request = &request;
  assignment.work = work;
  assignment.scoring = request.scoring;
  const int64_t any_head = int64_t{work.batch} * request.heads + work.head;
  assignment.lse =
      request.lse ? request.lse + any_head * request.queries + work.first_query : nullptr;
  assignment.sink = request.sinks ? request.sinks[work.head] : -INFINITY;
  assignment.alibi_slope = request.alibi_slopes ? request.alibi_slopes[work.head] : 0;
  assignment.rounding = request.rounding;
}

// Run by a whole warp: publishes the block's assignments and loads their queries.
template <Tiling kTiling>
SW_DEVICE void Schedule(const LaunchParameters& launch, BlockMemory<kTiling>& memory) {
  const auto* requests =
      reinterpret_cast<const Request*>(launch.large_plan ? launch.large_plan : launch.small_plan);
  const auto* segments = reinterpret_cast<const Segment*>(requests + launch.requests);
  const Request* acquired = nullptr;
  int segment_index = 0;
  uint32_t index = 0;
  for (int64_t item = blockIdx.x; item < launch.items; item = DrawItem(launch)) {
    if (launch.segments > 1) {
      segment_index = FindSegment(segments, launch.segments, segment_index, item);
    }
    if (ElectLane()) {
      const Segment& segment = segments[segment_index];
      const Request& request = requests[segment.request];
      if (&request != acquired) {
        acquired = &request;
        for (const CUtensorMap* map : {&request.q, &request.k, &request.v, &request.out}) {
          if (launch.large_plan) AcquireTensorMap(*map);
          PrefetchTensorMap(*map);
        }
      }
      Assignment& assignment = memory.assignment(index);
      Assign(assignment, request,
             LocateWork(request, segment, segment.end_item - 1 - item, kTiling.tile_queries(),
                        kTiling.tile_keys),
             kTiling.tile_keys);
      memory.Publish(index);

      TensorOrigin origin = assignment.work.query_origin;
      for (int group = 0; group < kTiling.consumers; ++group, origin.token += kGroupQueries) {
        const uint32_t stage = index % kTiling.query_stages;
        memory.query_barriers[group][stage].Load(memory.queries[group][stage],
                                                 index / kTiling.query_stages, request.q, origin);
      }
      memory.work_wanted.Wait(index);
    }
    __syncwarp();
    ++index;
  }
  if (ElectLane()) {
    memory.assignment(index).request = nullptr;
    memory.Publish(index);
  }
}

// Run by one thread: loads the keys, or the values, of each assignment.
template <bool kKeys, Tiling kTiling, class Tile, int kStages>
SW_DEVICE void LoadTiles(BlockMemory<kTiling>& memory, Tile (&tiles)[kStages],
                         TileBarriers (&barriers)[kStages]) {
  RingCursor<kStages> ring;
  for (uint32_t index = 0;; ++index) {
    const Assignment& assignment = memory.AwaitAssignment(index);
    if (assignment.request == nullptr) return;
    const CUtensorMap& map = kKeys ? assignment.request->k : assignment.request->v;
    TensorOrigin origin = assignment.work.key_origin;
    const int count = assignment.work.key_tiles;
#pragma unroll 1
    for (int left = count; left > 0; --left, origin.token += kTiling.tile_keys) {
      if (kKeys && left == min(count, kTilesOfNotice)) memory.work_wanted.Arrive();
      barriers[ring.stage].Load(tiles[ring.stage], ring.lap, map, origin);
      ring.Advance();
    }
  }
}

template <Tiling kTiling>
SW_DEVICE void Produce(const LaunchParameters& launch, BlockMemory<kTiling>& memory, int warp) {
  if (warp == 0) {
    Schedule(launch, memory);
  } else if (warp == 1) {
    if (ElectLane()) LoadTiles<true>(memory, memory.keys, memory.key_barriers);
  } else if (warp == 2) {
    if (ElectLane()) LoadTiles<false>(memory, memory.values, memory.value_barriers);
  }
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_PRODUCER_CUH_
