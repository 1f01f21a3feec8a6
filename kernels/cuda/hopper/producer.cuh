// The warps that find a block's work and move its tiles. Each has one kind of buffer to wait for.
#ifndef SIDEWARP_KERNELS_CUDA_HOPPER_PRODUCER_CUH_
#define SIDEWARP_KERNELS_CUDA_HOPPER_PRODUCER_CUH_

#include <cmath>

#include "kernels/cuda/hopper/block_memory.cuh"
#include "kernels/cuda/hopper/transpose.cuh"

namespace sidewarp::kernels::cuda::hopper {

// A block asks for its next item when it has this many tiles of keys left to load: early enough to
// hide the scheduler's trips to memory, late enough that work goes to the block that is free first.
inline constexpr int kTilesOfNotice = 4;

// Draws go to blocks in order. Each block's first is its own index, and each takes one ticket.
SW_DEVICE int64_t NextDraw(const LaunchParameters& launch) {
  int64_t ticket = 0;
  if (Lane() == 0) {
    ticket = static_cast<int64_t>(atomicAdd(launch.tickets, 1));
    if (ticket == launch.deal.draws - 1) *launch.tickets = 0;
  }
  return gridDim.x + __shfl_sync(kAllLanes, ticket, 0);
}

// The segment that holds `item`, searching forward from `start` with a whole warp.
SW_DEVICE int FindSegment(const Segment* segments, int count, int start, int64_t item) {
  for (;; start += kWarpThreads) {
    const bool reached = segments[min(start + Lane(), count - 1)].end_item > item;
    if (const int lanes = static_cast<int>(__ballot_sync(kAllLanes, reached)))
      return start + __ffs(lanes) - 1;
  }
}

template <Tiling kTiling>
SW_DEVICE void Assign(Assignment& assignment, const Request& request, const Work& work) {
#pragma unroll
  for (int group = 0; group < kTiling.consumers; ++group) {
    assignment.group_tiles[group] = GroupTiles(work, group, kTiling.tile_keys);
  }
  assignment.request = &request;
  assignment.work = work;
  assignment.scoring = request.scoring;
  const int64_t any_head = int64_t{work.batch} * request.heads + work.head;
  assignment.lse =
      request.lse ? request.lse + any_head * request.queries + work.first_query : nullptr;
  assignment.sink = request.sinks ? request.sinks[work.head] : -INFINITY;
  assignment.alibi_slope = request.alibi_slopes ? request.alibi_slopes[work.head] : 0;
  assignment.value_scale = request.value_scale;
  assignment.rounding = request.rounding;
}

template <Tiling kTiling>
SW_DEVICE void LoadQueries(BlockMemory<kTiling>& memory, uint32_t index, const CUtensorMap& map,
                           TensorOrigin origin) {
  const uint32_t stage = index % kTiling.query_stages;
#pragma unroll 1
  for (int group = 0; group < kTiling.consumers; ++group, origin.token += kGroupQueries) {
    auto& tile = memory.queries[group][stage];
    TileBarriers& barriers = memory.query_barriers[group][stage];
    barriers.Claim(index / kTiling.query_stages, sizeof(tile));
    tile.Load(map, origin, barriers.loaded);
  }
}

// Run by a whole warp: publishes the block's assignments and loads their queries.
template <Tiling kTiling>
SW_DEVICE void Schedule(const LaunchParameters& launch, BlockMemory<kTiling>& memory) {
  const auto* requests = reinterpret_cast<const Request*>(launch.plan());
  const auto* segments = reinterpret_cast<const Segment*>(requests + launch.requests);
  const Request* acquired = nullptr;
  int segment_index = 0;
  uint32_t index = 0;
  for (int64_t draw = blockIdx.x; draw < launch.deal.draws; draw = NextDraw(launch)) {
    const auto [item, rows] = LocateDraw(launch.deal, draw, kTiling.tile_queries());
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
      const Work whole = LocateWork(request, segment, segment.end_item - 1 - item,
                                    kTiling.tile_queries(), kTiling.tile_keys);
      const Work work = PartOf(whole, rows, kTiling.tile_keys);
      Assign<kTiling>(memory.assignment(index), request, work);
      memory.Publish(index);
      LoadQueries(memory, index, request.q, work.query_origin);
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

// Run by one thread: loads each step's keys and values. The first has no values, the last no keys.
template <Tiling kTiling>
SW_DEVICE void LoadSteps(BlockMemory<kTiling>& memory) {
  RingCursor<kTiling.stages> ring;
  const Request* last_request = nullptr;
  TensorOrigin last_origin = {};
  const auto load_step = [&](const Request* request, TensorOrigin origin) {
    auto& keys = memory.keys[ring.stage];
    auto& values = memory.values[ring.stage];
    TileBarriers& barriers = memory.step_barriers[ring.stage];
    barriers.Claim(ring.lap, (request ? sizeof(keys) : 0) + (last_request ? sizeof(values) : 0));
    if (request) keys.Load(request->k, origin, barriers.loaded);
    if (last_request) values.Load(last_request->v, last_origin, barriers.loaded);
    last_request = request;
    last_origin = origin;
    ring.Advance();
  };
  for (uint32_t index = 0;; ++index) {
    const Assignment& assignment = memory.AwaitAssignment(index);
    const Request* request = assignment.request;
    if (request == nullptr) break;
    TensorOrigin origin = assignment.work.key_origin;
    const int count = assignment.work.key_tiles;
#pragma unroll 1
    for (int left = count; left > 0; --left, origin.token += kTiling.tile_keys) {
      if (left == min(count, kTilesOfNotice)) memory.work_wanted.Arrive();
      load_step(request, origin);
    }
  }
  load_step(nullptr, {});
}

// Run by a whole warp: loads each step's keys, or its values, from pages. They take many small
// boxes, which one warp could not start quickly enough. The warp of the keys claims the stage.
template <bool kValues, Tiling kTiling>
SW_DEVICE void LoadPages(const LaunchParameters& launch, BlockMemory<kTiling>& memory) {
  constexpr int kKeys = kTiling.tile_keys;
  static_assert(kKeys % kPagedBoxKeys == 0);
  RingCursor<kTiling.stages> ring;
  if (kValues) ring.Advance();
  int value_bytes = 0;  // The first step has none.
  for (uint32_t index = 0;; ++index) {
    const Assignment& assignment = memory.AwaitAssignment(index);
    const Request* request = assignment.request;
    if (request == nullptr) break;
    const PagedBoxes<kValues> boxes(assignment.work, request->paging,
                                    reinterpret_cast<const uint32_t*>(launch.plan()));
    const int count = Uniform(assignment.work.key_tiles);
#pragma unroll 1
    for (int tile = 0; tile < count; ++tile) {
      // Each lane looks up one box, before the wait for the stage.
      const TensorOrigin own = boxes.At(tile * kKeys + Lane() * kPagedBoxKeys % kKeys);
      TileBarriers& barriers = memory.step_barriers[ring.stage];
      if constexpr (kValues) {
        barriers.released.Wait(ring.lap - 1);
      } else if (ElectLane()) {
        if (tile == max(count - kTilesOfNotice, 0)) memory.work_wanted.Arrive();
        barriers.Claim(ring.lap, sizeof(memory.keys[0]) + value_bytes);
      }
      value_bytes = sizeof(memory.values[0]);
#pragma unroll
      for (int box = 0; box < kKeys / kPagedBoxKeys; ++box) {
        const TensorOrigin origin = {.token = __shfl_sync(kAllLanes, own.token, box),
                                     .head = own.head,
                                     .batch = __shfl_sync(kAllLanes, own.batch, box),
                                     .rewind = __shfl_sync(kAllLanes, own.rewind, box)};
        if (!ElectLane()) continue;
        if constexpr (kValues) {
          memory.values[ring.stage].Load(request->v, origin, barriers.loaded, box * kPagedBoxKeys);
        } else {
          memory.keys[ring.stage].Load(request->k, origin, barriers.loaded, box * kPagedBoxKeys);
        }
      }
      ring.Advance();
    }
  }
  if (!kValues && ElectLane()) memory.step_barriers[ring.stage].Claim(ring.lap, value_bytes);
}

// Run by one thread: stores the output that the consumers leave in their tiles of queries.
template <Tiling kTiling>
SW_DEVICE void StoreOutputs(BlockMemory<kTiling>& memory) {
  for (uint32_t index = 0;; ++index) {
    const Assignment& assignment = memory.AwaitAssignment(index);
    if (assignment.request == nullptr) return;
    const CUtensorMap& map = assignment.request->out;
    const int queries = assignment.work.queries;
    TensorOrigin origin = assignment.work.query_origin;
    const uint32_t stage = index % kTiling.query_stages;
#pragma unroll 1
    for (int group = 0; group < kTiling.consumers; ++group) {
      memory.output_written[group][stage].Wait(index / kTiling.query_stages);
      FenceForCopyEngine();
      auto& tile = memory.queries[group][stage];
      const int rows = min(queries - group * kGroupQueries, kGroupQueries);
#pragma unroll 1
      for (int row = 0; row < rows; row += kWarpQueries, origin.token += kWarpQueries) {
        tile.template Store<kTiling.value_dim * kOutputBytes>(map, origin, row);
      }
      WaitForStoreReads();
      memory.query_barriers[group][stage].released.Arrive();
    }
  }
}

template <Tiling kTiling>
SW_DEVICE void Produce(const LaunchParameters& launch, BlockMemory<kTiling>& memory, int warp) {
  if (warp == 0) {
    Schedule(launch, memory);
  } else if (warp == 1 && !launch.paged) {
    if (ElectLane()) LoadSteps(memory);
  } else if constexpr (kTiling.float8()) {
    TransposeValues(memory, warp - (kGroupWarps - kTransposingWarps));
  } else if (warp == 2) {
    if (kTiling.stages_output() && ElectLane()) StoreOutputs(memory);
  } else if (launch.paged) {
    if (warp == 1) LoadPages</*kValues=*/false>(launch, memory);
    if (warp == 3) LoadPages</*kValues=*/true>(launch, memory);
  }
}

}  // namespace sidewarp::kernels::cuda::hopper

#endif  // SIDEWARP_KERNELS_CUDA_HOPPER_PRODUCER_CUH_
