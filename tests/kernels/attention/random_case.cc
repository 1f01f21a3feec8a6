#include "tests/kernels/attention/random_case.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <random>

#include "absl/strings/str_cat.h"

namespace sidewarp::testing {
namespace {

using kernels::AttentionProblem;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Heads and sequences are dropped while a case is larger, to keep the reference quick.
constexpr int64_t kMostMultiplyAdds = 16'000'000;

// It uses no standard distribution, since those differ between libraries.
class Random {
 public:
  explicit Random(uint64_t seed) : bits_(seed) {}

  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(bits_() % (most - least + 1));
  }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }
  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[bits_() % choices.size()];
  }
  // Bell-shaped, with mean 0 and variance 1.
  float Normal() {
    const uint64_t bits = bits_();
    constexpr uint64_t kPart = (1 << 21) - 1;
    const uint64_t sum = (bits & kPart) + ((bits >> 21) & kPart) + ((bits >> 42) & kPart);
    return static_cast<float>(sum) * 0x1p-20f - 3;
  }
  // Mostly at or next to the edge of some kernel's tile.
  int64_t Length() {
    if (OneIn(4)) return Between(1, 8);
    if (OneIn(4)) return Between(1, 400);
    const int64_t edge = OneOf({64, 128, 176, 192});
    const int64_t tiles = OneOf({1, 1, 2});
    return edge * tiles + Between(-1, 1);
  }

 private:
  std::mt19937_64 bits_;
};

class ShapeDraw {
 public:
  ShapeDraw(uint64_t seed, std::span<const Extra> extras) : random_(seed), extras_(extras) {
    test_.name = absl::StrCat("seed ", seed);
  }

  AttentionCase Draw(int64_t more_queries) && {
    DrawTypes();
    DrawSizes(more_queries);
    if (Has(Extra::kPacked)) Pack();
    DrawLayouts();
    DrawWindow();
    DrawScoring();
    if (!test_.packed() && (Has(Extra::kBoolMask) || Has(Extra::kFloatMask))) DrawMask();
    test_.wants_lse = !random_.OneIn(4);
    return std::move(test_);
  }

 private:
  bool Has(Extra extra) const { return std::ranges::count(extras_, extra) > 0; }

  void DrawTypes() {
    p_.dtype = random_.OneOf({DType::kFloat16, DType::kBFloat16});
    if (Has(Extra::kRoundMode)) p_.dtype = DType::kBFloat16;
    if (Has(Extra::kFloat8)) p_.dtype = DType::kFloat8E4M3;
    if (Has(Extra::kFloat32)) p_.dtype = DType::kFloat32;
    if (p_.dtype == DType::kFloat8E4M3) p_.value_scale = random_.OneOf({1.0f, 0.3f, 5.0f});
    if (Has(Extra::kRoundMode) && p_.out_dtype() == DType::kBFloat16) {
      p_.round_mode = random_.OneOf({RoundMode::kNearestAway, RoundMode::kTowardZero});
    }
  }

  void DrawSizes(int64_t more_queries) {
    p_.head_dim = p_.value_dim = random_.OneOf({64, 128});
    if (Has(Extra::kLargeDims)) {
      p_.head_dim = random_.OneOf({192, 256});
      p_.value_dim = p_.head_dim == 192 ? 128 : 256;
    }
    if (Has(Extra::kAnyDims)) {
      for (int32_t* dim : {&p_.head_dim, &p_.value_dim}) {
        *dim = static_cast<int32_t>(random_.Between(1, random_.OneOf({8, 64, 256, 256})));
      }
    }
    p_.queries = random_.Length() + more_queries;
    p_.keys = random_.OneIn(3) ? p_.queries : random_.Length();
    if (p_.queries <= 8 && random_.OneIn(2)) p_.keys += random_.Between(0, 1500);
    if (random_.OneIn(30)) p_.keys = 0;

    p_.batch = random_.Between(1, 3);
    p_.kv_heads = random_.OneOf({1, 2, 3});
    int32_t group = random_.OneOf({1, 1, 2, 3, 4, 8});
    const int64_t per_head = p_.queries * p_.keys * (p_.head_dim + p_.value_dim);
    for (int64_t heads = p_.batch * p_.kv_heads * group;
         heads > 2 && heads * per_head > kMostMultiplyAdds;
         heads = p_.batch * p_.kv_heads * group) {
      const int64_t victim = random_.Between(0, 2);
      if (victim == 0 && p_.batch > 1) --p_.batch;
      if (victim == 1 && p_.kv_heads > 1) --p_.kv_heads;
      if (victim == 2 && group > 1) --group;
    }
    p_.heads = p_.kv_heads * group;
    // Over fewer rows, plain float32 is too often nearly exact by luck to be a yardstick.
    while (p_.dtype == DType::kFloat32 && p_.batch * p_.heads * p_.queries < 32) ++p_.batch;
  }

  // Cuts all tokens anew into more sequences, some of them empty.
  void Pack() {
    p_.queries *= p_.batch;
    p_.keys *= p_.batch;
    p_.batch += random_.Between(0, 4);
    const auto cut = [&](int64_t tokens) {
      std::vector<int64_t> starts = {0, tokens};
      while (std::ssize(starts) <= p_.batch) {
        starts.push_back(random_.OneIn(6) ? starts.back() : random_.Between(0, tokens));
      }
      std::ranges::sort(starts);
      return starts;
    };
    test_.query_starts = cut(p_.queries);
    test_.key_starts = p_.queries == p_.keys ? test_.query_starts : cut(p_.keys);
  }

  void DrawLayouts() {
    const bool heads_first = random_.OneIn(2);
    for (Layout* layout : {&test_.q_layout, &test_.k_layout, &test_.v_layout, &test_.out_layout}) {
      layout->heads_first =
          !test_.packed() && (Has(Extra::kMixedLayouts) ? random_.OneIn(2) : heads_first);
      if (Has(Extra::kAlignedGaps)) layout->gap = 16 * random_.Between(0, 3);
      if (Has(Extra::kAnyGaps)) layout->gap = random_.Between(0, 5);
    }
  }

  void DrawWindow() {
    if (random_.OneIn(2)) p_.window_right = 0;
    if (random_.OneIn(3)) {
      p_.q_offset = random_.OneIn(3) ? 0 : random_.Between(-p_.queries, p_.keys);
    }
    // At such a distance, ALiBi leaves nothing of a score even in float64.
    if (!Has(Extra::kAlibi) && random_.OneIn(20)) {
      p_.q_offset =
          random_.OneOf({-kernels::kMaxPosition, int64_t{1} << 32, kernels::kMaxPosition});
    }
    if (!Has(Extra::kWindow)) return;
    const auto side = [&] {
      return random_.OneIn(8) ? kernels::kMaxPosition : random_.Length() - 1;
    };
    if (!random_.OneIn(4)) p_.window_left = side();
    if (!p_.window_left || random_.OneIn(2)) p_.window_right = side();
  }

  void DrawScoring() {
    // Sharp scores make the running maximum matter.
    p_.scale = random_.OneOf({1.0f, 1.0f, 0.3f, 4.0f}) / std::sqrt(static_cast<float>(p_.head_dim));
    if (Has(Extra::kScaleNotPositive)) p_.scale = random_.OneIn(3) ? 0 : -p_.scale;
    if (Has(Extra::kSoftcap)) p_.softcap = random_.OneOf({0.5f, 3.0f, 50.0f});
    if (Has(Extra::kAlibi)) p_.alibi_slopes = nullptr;
    if (Has(Extra::kSinks)) p_.sinks = nullptr;
  }

  void DrawMask() {
    kernels::AttentionMask& mask = p_.mask.emplace();
    if (Has(Extra::kFloatMask)) {
      mask.dtype = random_.OneOf({DType::kFloat32, DType::kFloat16, DType::kBFloat16});
    }
    std::pair<int64_t*, int64_t> axes[] = {{&mask.key_stride, p_.keys},
                                           {&mask.query_stride, p_.queries},
                                           {&mask.head_stride, p_.heads},
                                           {&mask.batch_stride, p_.batch}};
    if (random_.OneIn(4)) std::swap(axes[0], axes[1]);
    int64_t entries = 1;
    for (const auto& [stride, extent] : axes) {
      if (random_.OneIn(4)) continue;
      *stride = entries;
      entries *= extent;
    }
    test_.mask.resize(entries);
  }

  Random random_;
  std::span<const Extra> extras_;
  AttentionCase test_;
  AttentionProblem& p_ = test_.problem;
};

void DrawValues(Random& random, DType dtype, std::vector<float>& values) {
  for (float& value : values) value = random.Normal();
  values = DecodeFloats(Encode(values, dtype), dtype);
}

void DrawMaskEntries(Random& random, DType dtype, std::vector<float>& entries) {
  const bool is_bool = dtype == DType::kBool;
  if (!is_bool) DrawValues(random, dtype, entries);
  // Long runs hide whole tiles and whole rows.
  const int64_t longest_run = random.OneOf({1, 1, 300});
  int64_t run = 0;
  bool hidden = false;
  for (float& entry : entries) {
    if (run-- == 0) {
      run = random.Between(0, longest_run - 1);
      hidden = random.OneIn(3);
    }
    if (is_bool) entry = random.OneOf({1.0f, 2.0f, 255.0f});
    if (hidden) entry = is_bool ? 0 : -kInfinity;
  }
}

}  // namespace

AttentionCase DrawShape(uint64_t seed, std::span<const Extra> extras, int64_t more_queries) {
  return ShapeDraw(seed, extras).Draw(more_queries);
}

void DrawInputs(uint64_t seed, AttentionCase& test) {
  Random random(seed);
  const AttentionProblem& problem = test.problem;
  FillInputs(test, 0, 0, 0);
  for (auto* values : {&test.q, &test.k, &test.v}) DrawValues(random, problem.dtype, *values);
  if (problem.mask) DrawMaskEntries(random, problem.mask->dtype, test.mask);
  for (int32_t head = 0; head < problem.heads; ++head) {
    if (problem.alibi_slopes) test.alibi_slopes.push_back(std::exp2(random.Normal() - 5));
    if (problem.sinks) test.sinks.push_back(random.OneIn(8) ? -kInfinity : 3 + 2 * random.Normal());
  }
}

std::vector<Extra> DrawExtras(uint64_t seed) {
  Random random(~seed);
  std::vector<Extra> extras;
  for (int extra = 0; extra < kExtraCount; ++extra) {
    if (!random.OneIn(3)) continue;
    extras.insert(extras.begin() + random.Between(0, std::ssize(extras)),
                  static_cast<Extra>(extra));
  }
  return extras;
}

}  // namespace sidewarp::testing
