// A schedule in which two waves of a SIMD take turns at its matrix core.
#ifndef SIDEWARP_KERNELS_HIP_TILES_PING_PONG_H_
#define SIDEWARP_KERNELS_HIP_TILES_PING_PONG_H_

#include "kernels/hip/tiles/register_tile.h"

namespace sidewarp::kernels::hip {

// Eight waves in two groups, each with one wave on every SIMD. The late group is one barrier behind
// the other, so while one is in a phase of products, the other is in the phase between them.
class PingPong {
 public:
  static constexpr int kGroupWaves = 4;
  static constexpr int kWaves = 2 * kGroupWaves;

  SW_WAVE_FN PingPong() : wave_(WaveIndex()) {}

  SW_WAVE_FN int wave() const { return wave_; }
  SW_WAVE_FN bool late() const { return wave_ >= kGroupWaves; }

  // Also a barrier for the whole block.
  SW_WAVE_FN void Begin() const {
    wave::BlockBarrier();
    if (late()) wave::BlockBarrier();
  }
  SW_WAVE_FN void EnterProducts() const { NextPhase<1>(); }
  SW_WAVE_FN void LeaveProducts() const { NextPhase<0>(); }
  SW_WAVE_FN void End() const {
    if (!late()) wave::BlockBarrier();
  }

 private:
  // A barrier alone would not keep the compiler from moving arithmetic into another phase.
  template <int kPriority>
  SW_WAVE_FN static void NextPhase() {
    wave::ScheduleBarrier();
    wave::BlockBarrier();
    SetPriority<kPriority>();
    wave::ScheduleBarrier();
  }

  int wave_;
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_TILES_PING_PONG_H_
