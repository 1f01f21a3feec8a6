#include "kernels/cpu/update/step_row.h"

#include <algorithm>
#include <cmath>

#include "kernels/update_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/update/step_row.cc"
#include "hwy/foreach_target.h"
// foreach_target.h must come first.
#include "hwy/highway.h"
#include "kernels/cpu/float_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sidewarp::kernels::cpu::HWY_NAMESPACE {
namespace {

static_assert(2 * kLanes <= StepScratchFloats(0));

template <DType kType>
HWY_INLINE Floats LoadUpTo(const void* row, size_t index, size_t left) {
  return left >= kLanes ? LoadFloats<kType>(row, index) : LoadFloatsN<kType>(row, index, left);
}

// Returns the sum of the squares of what it writes to `sums`.
template <DType kType>
float SumGradients(const void* grads, std::span<const Term> run, size_t dim, float* sums) {
  const FloatTag d;
  Floats squares = hn::Zero(d);
  for (size_t first = 0; first < run.size(); first += kChunkTerms) {
    const auto chunk = run.subspan(first, std::min<size_t>(kChunkTerms, run.size() - first));
    squares = hn::Zero(d);
    for (size_t column = 0; column < dim; column += kLanes) {
      Floats sum = hn::Zero(d);
      for (const Term& term : chunk) {
        sum = hn::MulAdd(hn::Set(d, term.scale),
                         LoadUpTo<kType>(grads, term.grad + column, dim - column), sum);
      }
      if (first > 0) sum = hn::Add(sum, hn::LoadU(d, sums + column));
      hn::StoreU(sum, d, sums + column);
      squares = hn::MulAdd(sum, sum, squares);
    }
  }
  return hn::ReduceSum(d, squares);
}

template <DType kType>
void Descend(const std::byte* from, const float* sums, size_t dim, float rate, uint32_t noise,
             float* HWY_RESTRICT values, std::byte* to) {
  const FloatTag d;
  for (size_t column = 0; column < dim; column += kLanes) {
    hn::StoreU(hn::NegMulAdd(hn::Set(d, rate), hn::LoadU(d, sums + column),
                             LoadUpTo<kType>(from, column, dim - column)),
               d, values + column);
  }
  if constexpr (kType != DType::kFloat32) {
    const auto pairs = static_cast<uint32_t>(dim + 1) / 2;
    float* two = values;
    for (uint32_t pair = 0; pair < pairs; ++pair, two += 2) {
      const uint32_t bits = PairNoise(noise, pair);
      two[0] = RoundAtRandom(two[0], kType, bits, /*second=*/false);
      two[1] = RoundAtRandom(two[1], kType, bits, /*second=*/true);
    }
  }
  size_t column = 0;
  for (; column + kLanes <= dim; column += kLanes) {
    StoreFloats<kType>(hn::LoadU(d, values + column), to, column);
  }
  if (column < dim) StoreFloatsN<kType>(hn::LoadU(d, values + column), to, column, dim - column);
}

template <class Function>
Function* OfType(DType dtype, Function* float32, Function* float16, Function* bfloat16) {
  if (dtype == DType::kFloat32) return float32;
  return dtype == DType::kFloat16 ? float16 : bfloat16;
}

}  // namespace

float StepRowOnTarget(const UpdateProblem& problem, const TableView& table,
                      std::span<const Term> run, float moment, std::byte* to, float* scratch) {
  using enum DType;
  const size_t dim = table.dim;
  const float squares = OfType(problem.grads_dtype, SumGradients<kFloat32>, SumGradients<kFloat16>,
                               SumGradients<kBFloat16>)(problem.grads, run, dim, scratch);
  float rate = problem.learning_rate;
  if (problem.optimizer == Optimizer::kRowwiseAdagrad) {
    moment += squares / static_cast<float>(dim);
    rate = AdagradRate(rate, std::sqrt(moment), problem.epsilon);
  }
  const uint32_t row = run[0].row;
  OfType(FloatTypeOf(table.format), Descend<kFloat32>, Descend<kFloat16>, Descend<kBFloat16>)(
      static_cast<const std::byte*>(table.rows) + row * table.row_bytes(), scratch, dim, rate,
      RowNoise(problem.seed, row), scratch + StepScratchFloats(dim) / 2, to);
  return moment;
}

}  // namespace sidewarp::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sidewarp::kernels::cpu {

HWY_EXPORT(StepRowOnTarget);

float StepRow(const UpdateProblem& problem, const TableView& table, std::span<const Term> run,
              float moment, std::byte* to, float* scratch) {
  return HWY_DYNAMIC_DISPATCH(StepRowOnTarget)(problem, table, run, moment, to, scratch);
}

}  // namespace sidewarp::kernels::cpu
#endif
