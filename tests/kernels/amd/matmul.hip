// A bfloat16 matrix product in two schedules, as proof of the tiles.
#include "kernels/hip/tiles/grid_order.h"
#include "kernels/hip/tiles/lds_tile.h"
#include "kernels/hip/tiles/ping_pong.h"
#include "tests/kernels/amd/matmul.h"

namespace sidewarp::kernels::hip {
namespace {

using testing::amd::kMatmulSide;
using testing::amd::kMatmulStep;
using testing::amd::MatmulArguments;

template <int kRows>
using Operand = RegisterTile<DType::kBFloat16, kRows, kMatmulStep>;

struct Stage {
  LdsTile<DType::kBFloat16, kMatmulSide, kMatmulStep> a, b;
};
struct Stages {
  SW_WAVE_FN Stage& operator[](int step) { return at[step & 1]; }

  Stage at[2];
};

// The block's square of the result. A row of squares shares a chiplet.
class Square {
 public:
  SW_WAVE_FN explicit Square(const MatmulArguments& arguments) : arguments_(arguments) {
    const uint32_t across = arguments.columns / kMatmulSide;
    const uint32_t job = ChipletOrder(wave::BlockIndex(), across, arguments.rows / kMatmulSide);
    row_ = size_t{job / across} * kMatmulSide;
    column_ = size_t{job % across} * kMatmulSide;
  }

  SW_WAVE_FN int steps() const { return arguments_.depth / kMatmulStep; }

  // Beyond the last step it copies that again, which keeps branches out of the loops.
  template <int kParts>
  SW_WAVE_FN void StartCopy(int step, int part, Stages& stages) const {
    const uint32_t pitch = 2 * arguments_.depth;
    const size_t skipped = size_t{2} * kMatmulStep * (step < steps() ? step : steps() - 1);
    const auto rows_from = [&](const std::byte* matrix, size_t first) {
      return [=, start = matrix + first * pitch + skipped](uint32_t row, uint32_t byte) {
        return start + (row * pitch + byte);
      };
    };
    stages[step].a.StartCopy<kParts>(part, rows_from(arguments_.a, row_));
    stages[step].b.StartCopy<kParts>(part, rows_from(arguments_.b, column_));
  }

  template <int kRows, int kColumns>
  SW_WAVE_FN void Store(SumTile<kRows, kColumns>& sums, int first_row, int first_column) const {
    sums.Map([&](float sum, int row, int column) {
      const size_t at = (row_ + first_row + row) * arguments_.columns + column_;
      StoreGlobal(arguments_.c + (at + first_column + column) * sizeof sum, sum);
      return sum;
    });
  }

 private:
  const MatmulArguments& arguments_;
  size_t row_, column_;
};

// Eight waves of 128 x 64. One group multiplies while the other reads its next operands.
SW_WAVE_FN void MultiplyPingPong(const MatmulArguments& arguments, Stages& stages) {
  const Square square(arguments);
  const PingPong schedule;
  const int row = schedule.late() ? 128 : 0, column = (schedule.wave() & 3) * 64;
  SumTile<128, 64> sums;

  square.StartCopy<PingPong::kWaves>(0, schedule.wave(), stages);
  WaitForCopies();
  schedule.Begin();
  for (int step = 0; step < square.steps(); ++step) {
    const Operand<128> a = stages[step].a.Read<128, kMatmulStep>(row, 0);
    const Operand<64> b = stages[step].b.Read<64, kMatmulStep>(column, 0);
    // Only now has the late group read the other stage.
    if (!schedule.late())
      square.StartCopy<PingPong::kGroupWaves>(step + 1, schedule.wave(), stages);
    schedule.EnterProducts();
    AddProduct(a, b, sums);
    wave::ScheduleBarrier();
    WaitForCopies();
    schedule.LeaveProducts();
  }
  schedule.End();
  square.Store(sums, row, column);
}

// Four waves of 128 x 128, each alone on its SIMD. A few loads go before each strip of products.
SW_WAVE_FN void MultiplyInterleaved(const MatmulArguments& arguments, Stages& stages) {
  constexpr int kWaves = 4, kStrips = 8, kHalf = kStrips / 2;
  const Square square(arguments);
  const int own = WaveIndex();
  const int row = (own >> 1) * 128, column = (own & 1) * 128;
  SumTile<16, 128> sums[kStrips];

  struct Operands {
    Operand<16> a[kStrips];
    Operand<128> b;
  };
  const auto read = [&](const Stage& stage, int strip, Operands& to) {
    to.a[strip] = stage.a.Read<16, kMatmulStep>(row + 16 * strip, 0);
    to.b.pieces[strip][0] = stage.b.Read<16, kMatmulStep>(column + 16 * strip, 0).pieces[0][0];
  };

  square.StartCopy<kWaves>(0, own, stages);
  square.StartCopy<kWaves>(1, own, stages);
  WaitForCopies();
  wave::BlockBarrier();
  Operands now, next;
#pragma unroll
  for (int strip = 0; strip < kStrips; ++strip) read(stages[0], strip, now);
  for (int step = 0; step < square.steps(); ++step) {
    // After this, the next step's stage is full and this step's is free.
    WaitForCopies();
    wave::BlockBarrier();
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      // The copies come last, since the compiler lets no read of LDS pass one.
      if (strip < kHalf) {
        read(stages[step + 1], 2 * strip, next);
        read(stages[step + 1], 2 * strip + 1, next);
      } else {
        square.StartCopy<kWaves * kHalf>(step + 2, (strip - kHalf) * kWaves + own, stages);
      }
      AddProduct(now.a[strip], now.b, sums[strip]);
      wave::ScheduleBarrier();
    }
    now = next;
  }
  WaitForCopies();
#pragma unroll
  for (int strip = 0; strip < kStrips; ++strip) square.Store(sums[strip], row + 16 * strip, column);
}

}  // namespace

SW_HIP_KERNEL(matmul_ping_pong, 512, MultiplyPingPong);
SW_HIP_KERNEL(matmul_interleaved, 256, MultiplyInterleaved);

}  // namespace sidewarp::kernels::hip
