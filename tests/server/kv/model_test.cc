// Random calls on KV caches, each checked against a plain model: its status, its output, what the
// caches then hold, and the exact number of pages in use.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <ostream>
#include <random>
#include <set>

#include "gmock/gmock.h"
#include "kernels/page_layout.h"
#include "sidewarp/narrow_float.h"
#include "tests/server/kv/kv_requests.h"

namespace sidewarp::testing {
namespace {

using absl::StatusCode;

struct ModelCase {
  std::string name;
  DType dtype;
  int kv_heads, head_dim, value_dim;
  std::optional<int64_t> window;

  friend void PrintTo(const ModelCase& format, std::ostream* out) { *out << format.name; }
};

// Tokens are cut from one long row of numbers that every type holds exactly, so that the model
// remembers a token by where it starts: its keys there, and its values after them.
class Numbers {
 public:
  static constexpr int kStarts = 50'000;

  explicit Numbers(std::mt19937& random) {
    for (int i = 0; i < kStarts + 5'000; ++i) {
      float8_.push_back(static_cast<std::byte>(random() % 0x38 | (random() % 2 << 7)));
    }
    floats_ = DecodeFloats(float8_, DType::kFloat8E4M3);
  }

  float operator[](size_t index) const { return floats_[index]; }

  // `count` numbers from `skip` after each start, times `scale`.
  std::vector<std::byte> Rows(std::span<const int> starts, int skip, int count, DType dtype,
                              float scale = 1) {
    std::vector<std::byte>& all = encoded_[{dtype, scale}];
    if (all.empty()) {
      std::vector<float> scaled = floats_;
      for (float& number : scaled) number *= scale;
      all = dtype == DType::kFloat8E4M3 ? float8_ : EncodeFloats(scaled, dtype);
    }
    std::vector<std::byte> rows;
    for (const int start : starts) {
      const std::span row = std::span(all).subspan((start + skip) * SizeOf(dtype));
      rows.insert(rows.end(), row.data(), row.data() + count * SizeOf(dtype));
    }
    return rows;
  }

 private:
  std::vector<std::byte> float8_;
  std::vector<float> floats_;
  std::map<std::pair<DType, float>, std::vector<std::byte>> encoded_;
};

struct ModelLayer {
  std::vector<int> tokens;
  int64_t first_token = 0;
  std::map<int64_t, int> blocks;  // By their place in the layer. Equal numbers share pages.

  int64_t length() const { return std::ssize(tokens); }
};

struct ModelCache {
  std::string id;
  std::vector<ModelLayer> layers;
  int expires = 0;
};

class KvModelTest : public KvFixture, public ::testing::WithParamInterface<ModelCase> {
 protected:
  static constexpr int kLayers = 2;
  static constexpr int kGroup = 2;
  static constexpr int kLeaseMillis = 100;

  void DoSomething() {
    const int choice = Below(100);
    if (caches_.empty() || choice < 3) return CreateOne();
    ModelCache& cache = caches_[Below(caches_.size())];
    if (choice < 60) return Attend();
    if (choice < 70) return ForkOne(cache);
    if (choice < 82) return Truncate(cache);
    if (choice < 90) return Wait();
    if (choice < 93) return Close(cache);
    CheckContents(cache);
  }

  void CheckContents(ModelCache& cache) {
    Touch(cache);
    const v1::KvCacheInfo info = Describe(cache.id);
    for (int i = 0; i < kLayers; ++i) {
      const ModelLayer& layer = cache.layers[i];
      ASSERT_EQ(info.lengths(i), layer.length());
      const v1::CallResponse response = Must(ExportRequest(cache.id, i));
      const v1::ExportKvCacheResponse& exported = response.export_kv_cache();
      ASSERT_EQ(exported.start(), layer.first_token);
      const std::span kept = std::span(layer.tokens).subspan(layer.first_token);
      const auto holds = [](const v1::Tensor& tensor, const std::vector<std::byte>& bytes) {
        return tensor.data() ==
               std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      };
      ASSERT_TRUE(holds(exported.k(), numbers_.Rows(kept, 0, keys_, case_.dtype)));
      ASSERT_TRUE(holds(exported.v(), numbers_.Rows(kept, keys_, values_, case_.dtype)));
    }
  }

  size_t PagesOf(const std::vector<ModelCache>& caches) const {
    std::set<int> blocks;
    for (const ModelCache& cache : caches) {
      for (const ModelLayer& layer : cache.layers) {
        for (const auto& [place, block] : layer.blocks) blocks.insert(block);
      }
    }
    return blocks.size() * layout_.block_pages();
  }

  std::vector<ModelCache> caches_;
  std::map<std::string, int> seen_;

 private:
  struct Part {
    ModelCache* cache;
    std::vector<int> queries, new_tokens;
  };

  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  void Touch(ModelCache& cache) const { cache.expires = now_ + kLeaseMillis; }
  int64_t WindowStart(int64_t position) const {
    return std::max<int64_t>(0, position - case_.window.value_or(position));
  }

  void CreateOne() {
    if (caches_.size() == 8) return;
    v1::KvCacheSpec spec =
        SpecOf(kLayers, case_.kv_heads, case_.head_dim, static_cast<v1::DataType>(case_.dtype));
    spec.set_value_dim(case_.value_dim);
    spec.set_lease_millis(kLeaseMillis);
    if (case_.window) spec.set_window(*case_.window);
    if (float8_) {
      spec.set_k_scale(k_scale_);
      spec.set_v_scale(v_scale_);
    }
    Touch(caches_.emplace_back(ModelCache{Create(spec), std::vector<ModelLayer>(kLayers)}));
  }

  void ForkOne(ModelCache& parent) {
    if (caches_.size() == 8) return;
    Touch(parent);
    ModelCache child = parent;
    child.id = Fork(parent.id);
    caches_.push_back(std::move(child));
  }

  void Close(ModelCache& cache) {
    Must(CloseRequest(cache.id));
    EXPECT_EQ(Try(DescribeRequest(cache.id)).code(), StatusCode::kNotFound);
    caches_.erase(caches_.begin() + (&cache - caches_.data()));
  }

  void Wait() {
    const int millis = Below(kLeaseMillis);
    now_ += millis;
    services_.AdvanceLeases(std::chrono::milliseconds(millis));
    std::erase_if(caches_, [&](const ModelCache& cache) {
      if (cache.expires > now_) return false;
      EXPECT_EQ(Try(ForkRequest(cache.id)).code(), StatusCode::kNotFound);
      ++seen_["expired"];
      return true;
    });
  }

  void Truncate(ModelCache& cache) {
    Touch(cache);
    std::optional<int> only;
    if (Below(2) == 0) only = Below(kLayers);
    const std::span layers = std::span(cache.layers).subspan(only.value_or(0), only ? 1 : kLayers);
    const int64_t longest = std::ranges::max(layers, {}, &ModelLayer::length).length();
    const int64_t length = std::max<int64_t>(0, longest + 1 - Below(Below(2) == 0 ? 8 : 250));
    const bool freed = length > 0 && std::ranges::any_of(layers, [&](const ModelLayer& layer) {
                         return WindowStart(length) < layer.first_token;
                       });
    const bool refused = freed || length > longest;
    seen_["truncate refused"] += freed;
    ASSERT_EQ(Try(TruncateRequest(cache.id, length, only)).code(),
              refused ? StatusCode::kOutOfRange : StatusCode::kOk);
    if (refused) return;
    for (ModelLayer& layer : layers) {
      layer.tokens.resize(std::min(layer.length(), length));
      if (length == 0) layer.first_token = 0;
      std::erase_if(layer.blocks,
                    [&](auto block) { return block.first * layout_.page_tokens >= length; });
    }
  }

  // Steps up to three caches.
  std::vector<Part> ChooseParts(int layer, bool import) {
    std::ranges::shuffle(caches_, random_);
    std::vector<Part> parts;
    for (ModelCache& cache :
         std::span(caches_).first(std::min<size_t>(caches_.size(), 1 + Below(3)))) {
      Part& part = parts.emplace_back(Part{&cache});
      part.new_tokens.resize(Below(2) == 0 ? Below(4) : Below(size_t{3} * layout_.page_tokens / 2));
      // No more queries than new tokens, unless the window has freed nothing.
      const int64_t most = cache.layers[layer].first_token > 0 ? std::ssize(part.new_tokens) : 3;
      part.queries.resize(import ? 0 : std::min<int64_t>(most, Below(4)));
      for (int& start : part.new_tokens) start = Below(Numbers::kStarts);
      for (int& start : part.queries) start = Below(Numbers::kStarts);
    }
    return parts;
  }

  v1::CallRequest RequestOf(int layer, const std::vector<Part>& parts, DType dtype) {
    std::vector<StepOf> steps;
    std::vector<int> queries, tokens;
    for (const Part& part : parts) {
      steps.push_back({part.cache->id, part.cache->layers[layer].length(), std::ssize(part.queries),
                       std::ssize(part.new_tokens)});
      queries.insert(queries.end(), part.queries.begin(), part.queries.end());
      tokens.insert(tokens.end(), part.new_tokens.begin(), part.new_tokens.end());
    }
    v1::CallRequest request = AttendRequest(layer, steps);
    v1::AttentionRequest& call = *request.mutable_attend_kv_cache()->mutable_attention();
    const int64_t heads = case_.kv_heads;
    if (!queries.empty()) {
      SetTensor(*call.mutable_q(), dtype, {std::ssize(queries), kGroup * heads, case_.head_dim},
                numbers_.Rows(queries, 0, kGroup * keys_, dtype));
    }
    if (!tokens.empty()) {
      SetTensor(*call.mutable_k(), dtype, {std::ssize(tokens), heads, case_.head_dim},
                numbers_.Rows(tokens, 0, keys_, dtype, k_scale_));
      SetTensor(*call.mutable_v(), dtype, {std::ssize(tokens), heads, case_.value_dim},
                numbers_.Rows(tokens, keys_, values_, dtype, v_scale_));
    }
    return request;
  }

  // The pages that an append to `layer` needs besides those in use.
  size_t PagesWanted(const ModelLayer& layer, int64_t new_tokens) const {
    size_t blocks = 0;
    for (const int64_t place : PlacesWritten(layer, new_tokens)) blocks += !Owns(layer, place);
    return blocks * layout_.block_pages();
  }

  std::set<int64_t> PlacesWritten(const ModelLayer& layer, int64_t new_tokens) const {
    std::set<int64_t> places;
    for (int64_t i = 0; i < new_tokens; ++i) {
      places.insert((layer.length() + i) / layout_.page_tokens);
    }
    return places;
  }

  bool Owns(const ModelLayer& layer, int64_t place) const {
    if (!layer.blocks.contains(place)) return false;
    int holders = 0;
    for (const ModelCache& cache : caches_) {
      for (const ModelLayer& other : cache.layers) {
        holders += other.blocks.contains(place) && other.blocks.at(place) == layer.blocks.at(place);
      }
    }
    return holders == 1;
  }

  void Append(ModelLayer& layer, const std::vector<int>& tokens) {
    if (tokens.empty()) return;
    for (const int64_t place : PlacesWritten(layer, std::ssize(tokens))) {
      if (Owns(layer, place)) continue;
      seen_["copied"] += layer.blocks.contains(place);
      layer.blocks[place] = ++blocks_;
    }
    const int64_t first_place = WindowStart(layer.length()) / layout_.page_tokens;
    layer.first_token = first_place * layout_.page_tokens;
    layer.blocks.erase(layer.blocks.begin(), layer.blocks.lower_bound(first_place));
    layer.tokens.insert(layer.tokens.end(), tokens.begin(), tokens.end());
  }

  void Attend() {
    const int layer = Below(kLayers);
    const bool import = Below(4) == 0;
    const std::vector<Part> parts = ChooseParts(layer, import);
    v1::CallRequest request =
        RequestOf(layer, parts, float8_ && !import ? DType::kBFloat16 : case_.dtype);
    size_t wanted = 0;
    for (const Part& part : parts) {
      Touch(*part.cache);
      wanted += PagesWanted(part.cache->layers[layer], std::ssize(part.new_tokens));
    }

    StatusCode expected = StatusCode::kOk;
    if (Below(20) == 0) {
      v1::KvStep& last = *request.mutable_attend_kv_cache()->mutable_steps()->rbegin();
      last.set_length(last.length() + 1);
      expected = StatusCode::kFailedPrecondition;
    } else if (PagesOf(caches_) + wanted > TestServices::kPages) {
      expected = StatusCode::kResourceExhausted;
    } else if (Below(8) == 0 && request.attend_kv_cache().attention().has_k()) {
      request.set_timeout_nanos(1);
      expected = StatusCode::kDeadlineExceeded;
    }
    const v1::CallResponse response = Send(request);
    ASSERT_EQ(ErrorOf(response).code(), expected) << response.error().message();
    ++seen_[absl::StatusCodeToString(expected)];
    if (expected != StatusCode::kOk) return;

    const std::vector<float> out = FloatsOf(response.attend_kv_cache().attention().out());
    std::span<const float> rest = out;
    for (const Part& part : parts) {
      ModelLayer& stepped = part.cache->layers[layer];
      Append(stepped, part.new_tokens);
      int64_t position = stepped.length() - std::ssize(part.queries);
      for (const int query : part.queries) {
        ASSERT_GE(std::ssize(rest), kGroup * values_);
        const size_t head = Below(static_cast<size_t>(kGroup) * case_.kv_heads);
        CheckRow(stepped, query, position++, head, rest.subspan(head * case_.value_dim));
        rest = rest.subspan(static_cast<size_t>(kGroup) * values_);
      }
    }
    EXPECT_TRUE(rest.empty());
  }

  void CheckRow(const ModelLayer& layer, int query, int64_t position, size_t head,
                std::span<const float> out) const {
    std::vector<double> sums(case_.value_dim);
    double total = 0;
    for (int64_t j = WindowStart(position); j <= position; ++j) {
      const size_t key = layer.tokens[j] + head / kGroup * case_.head_dim;
      const size_t value = layer.tokens[j] + keys_ + head / kGroup * case_.value_dim;
      double score = 0;
      for (int d = 0; d < case_.head_dim; ++d) {
        score += numbers_[query + head * case_.head_dim + d] * numbers_[key + d] * k_scale_;
      }
      const double weight = std::exp(score / std::sqrt(case_.head_dim));
      total += weight;
      for (int d = 0; d < case_.value_dim; ++d) sums[d] += weight * numbers_[value + d] * v_scale_;
    }
    const double precision = case_.dtype == DType::kFloat32 ? 1e-5 : 0x1p-8;
    for (int d = 0; d < case_.value_dim; ++d) {
      const double expected = total == 0 ? 0 : sums[d] / total;
      ASSERT_NEAR(out[d], expected, std::abs(expected) * precision + 1e-5);
    }
  }

  const ModelCase& case_ = GetParam();
  const kernels::PageLayout layout_ =
      kernels::PageLayout::For(case_.dtype, case_.kv_heads, case_.head_dim, case_.value_dim);
  // How many numbers a token has.
  const int keys_ = case_.kv_heads * case_.head_dim;
  const int values_ = case_.kv_heads * case_.value_dim;
  const bool float8_ = case_.dtype == DType::kFloat8E4M3;
  const float k_scale_ = float8_ ? 2 : 1;
  const float v_scale_ = float8_ ? 0.25 : 1;

  std::mt19937 random_{static_cast<uint32_t>(keys_)};
  Numbers numbers_{random_};
  int now_ = 0;
  int blocks_ = 0;
};

TEST_P(KvModelTest, FindsNoWrongValueAndNoLeakedPage) {
  for (int call = 0; call < 800; ++call) {
    DoSomething();
    ASSERT_EQ(used_pages(), PagesOf(caches_)) << "after call " << call;
    ASSERT_EQ(services_.kv_usage().caches, caches_.size()) << "after call " << call;
    ASSERT_FALSE(HasFailure()) << "in call " << call;
  }
  for (ModelCache& cache : caches_) CheckContents(cache);

  for (const char* event : {"OK", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED", "FAILED_PRECONDITION",
                            "copied", "expired"}) {
    EXPECT_GT(seen_[event], 0) << "the seed never led to " << event;
  }
  EXPECT_EQ(seen_["truncate refused"] > 0, GetParam().window.has_value());
}

// Among them are padded rows, and blocks of several pages.
INSTANTIATE_TEST_SUITE_P(
    Formats, KvModelTest,
    ::testing::Values(ModelCase{"Float32", DType::kFloat32, 3, 255, 200, std::nullopt},
                      ModelCase{"BFloat16", DType::kBFloat16, 16, 125, 128, std::nullopt},
                      ModelCase{"Float16WithWindow", DType::kFloat16, 8, 256, 250, 70},
                      ModelCase{"Float32WithNoHistory", DType::kFloat32, 10, 240, 256, 0},
                      ModelCase{"Float8WithWindow", DType::kFloat8E4M3, 8, 250, 256, 200}),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace sidewarp::testing
