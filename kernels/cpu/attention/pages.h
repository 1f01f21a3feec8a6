// A cached sequence's keys and values, in their pages.
#ifndef SIDEWARP_KERNELS_CPU_ATTENTION_PAGES_H_
#define SIDEWARP_KERNELS_CPU_ATTENTION_PAGES_H_

#include <cstddef>
#include <cstdint>

#include "kernels/paged_attention.h"

namespace sidewarp::kernels::cpu {

// Rows of one head follow each other up to the end of their page.
class Pages {
 public:
  Pages(const PagedAttentionProblem& problem, int64_t sequence)
      : layout_(problem.layout), pool_(problem.pool), cached_(problem.sequences[sequence]) {}

  const PageLayout& layout() const { return layout_; }

  std::byte* Key(int64_t token, int32_t head) const {
    return Page(token, head) + layout_.KeyOffset(token, head);
  }
  std::byte* Value(int64_t token, int32_t head) const {
    return Page(token, head) + layout_.ValueOffset(token, head);
  }

 private:
  std::byte* Page(int64_t token, int32_t head) const {
    return pool_ + cached_.pages[layout_.PageIndex(token - cached_.first_token, head)] * kPageBytes;
  }

  const PageLayout& layout_;
  std::byte* pool_;
  const CachedSequence& cached_;
};

// Writes a token of the problem's k and v, for its range of heads, to its sequence's pages.
void AppendToken(const PagedAttentionProblem& problem, int64_t token);

}  // namespace sidewarp::kernels::cpu

#endif  // SIDEWARP_KERNELS_CPU_ATTENTION_PAGES_H_
