#include "tests/kernels/attention/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace sidewarp::testing {
namespace {

double Rounded(double value, DType) { return value; }

float Rounded(float value, DType dtype) {
  const uint32_t unit = uint32_t{1} << (PrecisionOf(DType::kFloat32) - PrecisionOf(dtype));
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + unit / 2) & ~(unit - 1));
}

// One head of one sequence.
template <class Float>
class Head {
 public:
  Head(const AttentionCase& test, int64_t sequence, int64_t head)
      : test_(test),
        p_(test.problem),
        sequence_(sequence),
        head_(head),
        queries_(test.FirstQuery(sequence + 1) - test.FirstQuery(sequence)),
        keys_(test.FirstKey(sequence + 1) - test.FirstKey(sequence)) {
    const auto kv_row = [&](int64_t key) {
      return (test.FirstKey(sequence) + key) * p_.kv_heads + head / (p_.heads / p_.kv_heads);
    };
    for (int64_t i = 0; i < p_.head_dim; ++i) {
      for (int64_t j = 0; j < keys_; ++j) k_by_dim_.push_back(test.k[kv_row(j) * p_.head_dim + i]);
    }
    for (int64_t j = 0; j < keys_; ++j) {
      const float* value = &test.v[kv_row(j) * p_.value_dim];
      v_.insert(v_.end(), value, value + p_.value_dim);
    }
  }

  void Attend(AttentionResult<Float>& result) const {
    for (int64_t query = 0; query < queries_; ++query) {
      const int64_t row = (test_.FirstQuery(sequence_) + query) * p_.heads + head_;
      std::vector<Float> scores(keys_);
      for (int64_t i = 0; i < p_.head_dim; ++i) {
        const Float q = test_.q[row * p_.head_dim + i];
        for (int64_t j = 0; j < keys_; ++j) scores[j] += q * k_by_dim_[i * keys_ + j];
      }
      for (int64_t j = 0; j < keys_; ++j) scores[j] = Score(scores[j], query, j);
      result.lse[row] = Average(scores, &result.out[row * p_.value_dim]);
    }
  }

 private:
  static constexpr Float kHidden = -std::numeric_limits<Float>::infinity();

  Float Round(Float value) const { return Rounded(value, p_.out_dtype()); }

  Float Score(Float product, int64_t query, int64_t key) const {
    const int64_t behind = query + p_.q_offset.value_or(keys_ - queries_) - key;
    if (p_.window_left && behind > *p_.window_left) return kHidden;
    if (p_.window_right && -behind > *p_.window_right) return kHidden;
    Float score = Round(Round(product) * p_.scale);
    if (p_.softcap != 0) score = Round(p_.softcap * std::tanh(score / p_.softcap));
    if (p_.alibi_slopes) {
      score = Round(score - test_.alibi_slopes[head_] * static_cast<Float>(std::abs(behind)));
    }
    if (!p_.mask) return score;
    const Float entry =
        test_.mask[sequence_ * p_.mask->batch_stride + head_ * p_.mask->head_stride +
                   query * p_.mask->query_stride + key * p_.mask->key_stride];
    if (p_.mask->dtype == DType::kBool) return entry != 0 ? score : kHidden;
    return entry == kHidden ? kHidden : Round(score + entry);
  }

  // Adds the values, weighted by the softmax of `scores`, to `out`. Returns the lse.
  Float Average(const std::vector<Float>& scores, Float* out) const {
    const Float sink = p_.sinks ? test_.sinks[head_] : kHidden;
    Float top = sink;
    for (const Float score : scores) top = std::max(top, score);
    if (top == kHidden) top = 0;
    Float total = std::exp(sink - top);
    for (const Float score : scores) total += std::exp(score - top);
    for (int64_t j = 0; j < keys_; ++j) {
      if (scores[j] == kHidden) continue;
      const Float weight = Rounded(std::exp(scores[j] - top) / total, p_.dtype);
      for (int64_t i = 0; i < p_.value_dim; ++i) out[i] += weight * v_[j * p_.value_dim + i];
    }
    for (int64_t i = 0; i < p_.value_dim; ++i) out[i] = Round(out[i] * p_.value_scale);
    return top + std::log(total);
  }

  const AttentionCase& test_;
  const kernels::AttentionProblem& p_;
  const int64_t sequence_, head_, queries_, keys_;
  std::vector<Float> k_by_dim_;  // [dim, key], so that the compiler can vectorise the products.
  std::vector<Float> v_;         // [key, dim]
};

template <class Float>
AttentionResult<Float> Attention(const AttentionCase& test) {
  const kernels::AttentionProblem& problem = test.problem;
  const int64_t rows = test.FirstQuery(problem.batch) * problem.heads;
  AttentionResult<Float> result = {std::vector<Float>(rows * problem.value_dim),
                                   std::vector<Float>(rows)};
  for (int64_t sequence = 0; sequence < problem.batch; ++sequence) {
    for (int64_t head = 0; head < problem.heads; ++head) {
      Head<Float>(test, sequence, head).Attend(result);
    }
  }
  return result;
}

}  // namespace

AttentionResult<double> ExactAttention(const AttentionCase& test) {
  return Attention<double>(test);
}

AttentionResult<float> PlainAttention(const AttentionCase& test) { return Attention<float>(test); }

}  // namespace sidewarp::testing
