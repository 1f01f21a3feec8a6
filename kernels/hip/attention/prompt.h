// The ping-pong kernel, for prompts. Eight waves have three tiles of 16 rows each, and take 64 keys
// a step. While one group multiplies, the other does the softmax and loads.
//
// At dim 128 on gfx942, a step gives a SIMD 2 x 192 MFMAs of 16 cycles. In that time its CU reads
// 160 KiB of LDS and 128 KiB through L1, where they could give 768 and 384.
#ifndef SIDEWARP_KERNELS_HIP_ATTENTION_PROMPT_H_
#define SIDEWARP_KERNELS_HIP_ATTENTION_PROMPT_H_
#include <algorithm>

#include "kernels/hip/attention/running_rows.h"
#include "kernels/hip/tiles/lds_tile.h"
#include "kernels/hip/tiles/ping_pong.h"

namespace sidewarp::kernels::hip {

template <DType kType, int kDim>
struct PromptLds {
  SW_WAVE_FN auto& KeysFrom(int key) { return keys[key / kKeyTile & 1]; }

  LdsTile<kType, kKeyTile, kDim> keys[2];
  // Each wave's last tile, for which it has no registers.
  LdsTile<kType, kWaveRows, kDim> queries[PingPong::kWaves];
};

template <DType kType, int kDim>
class PromptWave {
 public:
  SW_WAVE_FN PromptWave(const Work& work, PromptLds<kType, kDim>& lds)
      : work_(work), cache_(work), lds_(lds), keys_(work.Keys()) {}

  SW_WAVE_FN void Attend(const Arguments& arguments) {
    StartKeys(keys_.begin + (schedule_.late() ? kKeyTile : 0));
    LoadQueries();
    WaitForCopies();
    schedule_.Begin();

    // Outside its own rows' keys, a wave only keeps time and copies.
    const KeyRange own =
        first_row() < work_.rows ? work_.SeenByAny(first_row(), kRows) : KeyRange{};
    const KeyRange open = work_.SeenByAll(first_row(), kRows);
    int key = keys_.begin;
    for (; key < keys_.end && key + kKeyTile <= own.begin; key += kKeyTile) Idle(key);
    for (const int end = std::min(keys_.end, own.end); key < end; key += kKeyTile) {
      Step(key, /*hides=*/key < open.begin || key + kKeyTile > open.end);
    }
    for (; key < keys_.end; key += kKeyTile) Idle(key);
    WaitForCopies();  // None is under way, which the compiled code would not show otherwise.
    schedule_.End();
    if (cleared_) AddNonFinite({std::max(keys_.begin, own.begin), std::min(keys_.end, own.end)});

#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      running_[tile].Finish(arguments, work_, first_row() + tile * kWaveRows, work_.segment.scale,
                            kDim);
    }
  }

 private:
  static constexpr int kTiles = 3;
  static constexpr int kRows = kTiles * kWaveRows;
  static constexpr int kParts = kKeyTile / kMfmaSide;
  static constexpr int kSlices = kDim / kPieceColumns;
  static_assert(kRows * PingPong::kWaves == kPingPongRows);
  static_assert(wave::kWaveSize * PingPong::kWaves == kPingPongThreads);

  using QuerySlice = RegisterTile<kType, kWaveRows, kPieceColumns>;

  SW_WAVE_FN int first_row() const { return schedule_.wave() * kRows; }

  SW_WAVE_FN KeyRange OwnWindow(int tile) const {
    return work_.WindowAt(first_row() + tile * kWaveRows + OwnPlace().line);
  }

  SW_WAVE_FN static Values<kType, kDim> LoadValues(const TokenRows& rows, int first) {
    return Values<kType, kDim>::From([&](int row, int dim) {
      return LoadAll<Elements<kType, kDim / kMfmaSide>>(
          rows.Near(first + row, dim * SizeOf(kType)));
    });
  }

  SW_WAVE_FN void LoadQueries() {
    const auto query_at = [&](int tile, int row) {
      return work_.In(work_.request.q, work_.RowAt(first_row() + tile * kWaveRows + row));
    };
    lds_.queries[schedule_.wave()].template StartCopy<1>(
        0, [&](int row, uint32_t byte) { return query_at(kTiles - 1, row) + byte; });
#pragma unroll
    for (int tile = 0; tile < kTiles - 1; ++tile) {
      const std::byte* from = query_at(tile, OwnPlace().line);
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        queries_[tile][slice] = QuerySlice::From([&](int, int dim) {
          return LoadAll<Piece<kType>>(from + (slice * kPieceColumns + dim) * SizeOf(kType));
        });
      }
    }
  }

  // One group copies a tile of keys.
  SW_WAVE_FN void StartKeys(int key) {
    if (key >= keys_.end) return;
    const TokenRows rows = cache_.Keys(key);
    lds_.KeysFrom(key).template StartCopy<PingPong::kGroupWaves>(
        schedule_.wave(), [&](int row, uint32_t byte) { return rows.Near(row, byte); });
  }

  // Once the late group has multiplied a tile of keys, both have. It refills that buffer, and waits
  // for the copy two phases later, just before the other group needs it.
  SW_WAVE_FN void LeaveKeys(int key) {
    WaitForCopies();
    schedule_.LeaveProducts();
    if (schedule_.late()) StartKeys(key + 2 * kKeyTile);
  }

  SW_WAVE_FN void Idle(int key) {
    LeaveKeys(key);
    schedule_.EnterProducts();
  }

  // A phase of products is the values of one step and the keys of the next.
  SW_WAVE_FN void Step(int key, bool hides) {
    Scores<kKeyTile> scores[kTiles];
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const int dim = slice * kPieceColumns;
      const auto keys = lds_.KeysFrom(key).template Read<kKeyTile, kPieceColumns>(0, dim);
      const QuerySlice last =
          lds_.queries[schedule_.wave()].template Read<kWaveRows, kPieceColumns>(0, dim);
#pragma unroll
      for (int tile = 0; tile < kTiles - 1; ++tile) {
        AddProduct(keys, queries_[tile][slice], scores[tile]);
      }
      AddProduct(keys, last, scores[kTiles - 1]);
    }
    LeaveKeys(key);

    if (hides) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) Hide(OwnWindow(tile), key, scores[tile]);
    }
    // The later values come into the registers that the scores leave.
    const TokenRows rows = cache_.Values(key);
    Values<kType, kDim> values[kParts];
    Fragment<kType> weights[kTiles][kParts];
    values[0] = LoadValues(rows, 0);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      values[tile + 1] = LoadValues(rows, (tile + 1) * kMfmaSide);
      wave::ScheduleBarrier();
      running_[tile].Weigh(scores[tile], work_.segment.scale, weights[tile]);
      wave::ScheduleBarrier();
    }
    if (hides) {
#pragma unroll
      for (Values<kType, kDim>& part : values) {
        cleared_ |= part.ClearNonFinite();
        wave::ScheduleBarrier();
      }
    }
    schedule_.EnterProducts();

#pragma unroll
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        running_[tile].Add(values[part], weights[tile][part]);
    }
  }

  SW_WAVE_FN void AddNonFinite(KeyRange keys) {
#pragma unroll 1
    for (int key = keys.begin & -kMfmaSide; key < keys.end; key += kMfmaSide) {
      const Values<kType, kDim> values = LoadValues(cache_.Values(key), 0);
      if (values.AllFinite()) continue;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        Scores<kMfmaSide> zeros;
        Hide(OwnWindow(tile), key, zeros);
        running_[tile].AddNonFinite(values, zeros);
      }
    }
  }

  const PingPong schedule_;
  const Work& work_;
  const KeysAndValues cache_;
  PromptLds<kType, kDim>& lds_;
  const KeyRange keys_;
  QuerySlice queries_[kTiles - 1][kSlices];
  RunningRows<kType, kDim> running_[kTiles];
  bool cleared_ = false;  // Whether a step has left out a NaN or an infinity.
};

template <DType kType, int kDim>
SW_WAVE_FN void AttendPrompt(const Arguments& arguments, PromptLds<kType, kDim>& lds) {
  const Work work = FindWork(arguments, wave::BlockIndex());
  PromptWave<kType, kDim>(work, lds).Attend(arguments);
}

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_ATTENTION_PROMPT_H_
