#include "tests/kernels/paged/pool.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "absl/strings/str_cat.h"

namespace sidewarp::testing {

template <class Visit>
void Pool::ForEachRow(bool fresh, Visit visit) const {
  const AttentionCase& whole = test_.whole;
  for (int64_t i = 0; i < whole.problem.batch; ++i) {
    const kernels::CachedSequence& sequence = sequences_[i];
    const int64_t end = fresh ? whole.FirstKey(i + 1) - whole.FirstKey(i) : sequence.length;
    for (int64_t token = fresh ? sequence.length : sequence.first_token; token < end; ++token) {
      for (int32_t head = 0; head < layout_.kv_heads; ++head) {
        const uint32_t number =
            sequence.pages[layout_.PageIndex(token - sequence.first_token, head)];
        const size_t page = (number - test_.first_page) * kernels::kPageBytes;
        const int64_t row = (whole.FirstKey(i) + token) * layout_.kv_heads + head;
        const auto key = std::span(whole.k).subspan(row * layout_.head_dim, layout_.head_dim);
        const auto value = std::span(whole.v).subspan(row * layout_.value_dim, layout_.value_dim);
        visit(page + layout_.KeyOffset(token, head), Stored(key, test_.stored, sequence.key_scale),
              layout_.key_row_bytes);
        visit(page + layout_.ValueOffset(token, head),
              Stored(value, test_.stored, sequence.value_scale), layout_.value_row_bytes);
      }
    }
  }
}

Pool::Pool(const PagedCase& test)
    : test_(test), layout_(test.layout()), sequences_(test.sequences) {
  std::vector<size_t> starts = {0};
  for (int64_t i = 0; i < std::ssize(sequences_); ++i) {
    const int64_t tokens =
        test.whole.FirstKey(i + 1) - test.whole.FirstKey(i) - sequences_[i].first_token;
    const int64_t blocks = (tokens + layout_.page_tokens - 1) / layout_.page_tokens;
    starts.push_back(starts.back() + blocks * layout_.block_pages());
  }
  numbers_.resize(starts.back() + 1);  // One page belongs to nobody.
  std::iota(numbers_.begin(), numbers_.end(), test.first_page);
  std::ranges::shuffle(numbers_, std::mt19937(numbers_.size()));
  for (size_t i = 0; i < sequences_.size(); ++i) {
    sequences_[i].pages = std::span(numbers_).subspan(starts[i], starts[i + 1] - starts[i]);
  }
  image_.assign(numbers_.size() * kernels::kPageBytes, std::byte{0xFF});
  ForEachRow(false, [&](size_t at, std::span<const std::byte> bytes, size_t) {
    std::ranges::copy(bytes, &image_[at]);
  });
}

absl::Status Pool::CheckAppended(std::span<const std::byte> after) const {
  std::vector<std::byte> expected = image_;
  ForEachRow(true, [&](size_t at, std::span<const std::byte> bytes, size_t row_bytes) {
    std::copy_n(&after[at], row_bytes, &expected[at]);
    std::ranges::copy(bytes, &expected[at]);
  });
  if (std::memcmp(expected.data(), after.data(), expected.size()) == 0) return absl::OkStatus();
  const size_t at = std::ranges::mismatch(expected, after).in1 - expected.begin();
  return absl::DataLossError(absl::StrCat(
      Describe(test_), ": byte ", at % kernels::kPageBytes, " of page ", at / kernels::kPageBytes,
      " is ", static_cast<int>(after[at]), ", not ", static_cast<int>(expected[at])));
}

}  // namespace sidewarp::testing
