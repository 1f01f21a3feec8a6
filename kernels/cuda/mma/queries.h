// Brings a block's rows of queries into shared memory.
#ifndef SIDEWARP_KERNELS_CUDA_MMA_QUERIES_H_
#define SIDEWARP_KERNELS_CUDA_MMA_QUERIES_H_
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kernels/cuda/mma/block_memory.h"

namespace sidewarp::kernels::mma {

// Starts the copies of `rows` rows. The others become zeros.
template <class C>
SW_WAVE_FN void LoadQueries(const Work& work, int rows, Shared<C>& shared) {
  constexpr int kPieces = Shared<C>::QueryTile::kPieces;
  const Segment& segment = shared.segment;
  const Strided q = segment.q;
  const int first_query = segment.first_query;
  const Divisor group = segment.group;
  const bool one_byte = C::kFloat8 && segment.dtype == DType::kFloat8E4M3;
  const int row_bytes = segment.head_dim * (one_byte ? 1 : C::kOperandBytes);
  const auto load = [&](unsigned i, auto copy) {
    const int row = static_cast<int>(i / kPieces);
    const int piece = static_cast<int>(i % kPieces);
    const int query = group.Into(work.first_row + row);
    const int head = (work.kv_head - query) * group.value + work.first_row + row;
    const int in_row = piece * kPieceBytes;
    copy(shared.start.queries.Piece(row, piece),
         q.At(work.sequence, first_query + query, head) + in_row,
         row < rows ? BytesInPiece(row_bytes, piece) : 0);
  };
  if (C::kTall && q.IsAligned(kPieceBytes)) {
#pragma unroll 4
    for (int i = 0; i < C::kTileRows * kPieces; i += C::kThreads) {
      load(i + ThreadIndex(), [](auto... arguments) { CopyAsync(arguments...); });
    }
  } else {
#pragma unroll 1
    for (int i = ThreadIndex(); i < C::kTileRows * kPieces; i += C::kThreads) {
      load(i, [](auto... arguments) { CopyPiece(arguments...); });
    }
  }
}

// Queries may lie in host memory, where each further block that reads them adds 0.3 microseconds.
// So in a cluster only the first block loads them, and the others take them from there.
template <class C>
SW_WAVE_FN void ShareQueries(const Work& work, Shared<C>& shared) {
  Words* own = &As<Words>(shared.start.queries.bytes);
  const Words* first = InClusterBlock(own, 0);
  ClusterBarrier();
  if (work.split != 0) {
#pragma unroll 1
    for (int i = ThreadIndex(); i < work.rows * shared.start.queries.kPieces; i += C::kThreads) {
      own[i] = first[i];
    }
  }
  // The first block must leave them alone until the others have them, or until the merge.
  constexpr bool kOverwritten = C::kFloat8 || sizeof(shared.out) > sizeof(shared.start.stages);
  kOverwritten ? ClusterBarrier() : wave::BlockBarrier();
}

// The last threads do it, so that their loads overlap those of the append, which the first do.
template <class C>
SW_WAVE_FN void DescribeRows(const Work& work, Shared<C>& shared) {
  static_assert(C::kTileRows <= C::kThreads);
  const Segment& segment = shared.segment;
  const int row = C::kThreads - 1 - ThreadIndex();
  if (row >= C::kTileRows) return;
  const int number = work.first_row + std::min(row, work.rows - 1);
  const int query = segment.group.Into(number);
  const int head = (work.kv_head - query) * segment.group.value + number;
  shared.rows[row] = {
      .query = query,
      .factor = segment.scale,
      .alibi_slope = segment.alibi_slopes != nullptr ? segment.alibi_slopes[head] : 0,
      .sink = segment.sinks != nullptr ? segment.sinks[head] : -INFINITY};
}

// For float8 keys, turns the queries into float16, each row scaled by the power of two that brings
// it to the top of that type's range. Of each 16 dims, the first two of every four go to the front,
// as that is the order in which ldmatrix hands out the keys' bytes.
template <class C>
SW_WAVE_FN void NormalizeQueries(Shared<C>& shared) {
  constexpr int kRowThreads = C::kDim / 16;
  const DType dtype = shared.segment.dtype;
  auto& tile = shared.start.queries;
#pragma unroll 1
  for (int i = ThreadIndex(); i < C::kTileRows * kRowThreads; i += C::kThreads) {
    const int row = i / kRowThreads;
    const int part = i % kRowThreads;
    Words pairs[2];
    if (dtype == DType::kFloat8E4M3) {
      const Words bytes = As<Words>(tile.Piece(row, part));
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const WordPair wide = WidenFloat8(bytes.at[j]);
        pairs[0].at[j] = wide.at[0];
        pairs[1].at[j] = wide.at[1];
      }
    } else {
      const Words low = As<Words>(tile.Piece(row, 2 * part));
      const Words high = As<Words>(tile.Piece(row, 2 * part + 1));
      pairs[0] = {{low.at[0], low.at[2], high.at[0], high.at[2]}};
      pairs[1] = {{low.at[1], low.at[3], high.at[1], high.at[3]}};
    }

    wave::Vector<float, 2> values[8];
    float largest = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      values[j] =
          UnpackPair(pairs[j / 4].at[j % 4], dtype == DType::kBFloat16 ? dtype : C::kOperand);
      largest = fmaxf(largest, fmaxf(fabsf(values[j].at[0]), fabsf(values[j].at[1])));
    }
    uint32_t exponent = std::max(BitsOf(largest) >> 23, 64U);
#pragma unroll
    for (int step = 1; step < kRowThreads; step *= 2) {
      exponent = std::max(exponent, Shuffle(exponent, LaneIndex() ^ step));
    }
    const float up = wave::FloatFromBits((2 * 127 + 14 - exponent) << 23);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      pairs[j / 4].at[j % 4] = wave::PackFloat16(values[j].at[0] * up, values[j].at[1] * up);
    }
    wave::WaveBarrier();  // Widened rows overwrite what other lanes have read.
    As<Words>(tile.Piece(row, 2 * part)) = pairs[0];
    As<Words>(tile.Piece(row, 2 * part + 1)) = pairs[1];
    if (part == 0) shared.rows[row].factor *= wave::FloatFromBits((exponent - 14) << 23);
    if (part == 0 && !KeepsOrder(shared.rows[row].factor)) shared.work.scales_first = true;
  }
}

}  // namespace sidewarp::kernels::mma

#endif  // SIDEWARP_KERNELS_CUDA_MMA_QUERIES_H_
