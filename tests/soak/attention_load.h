// One thread's attention calls, with and without a KV cache.
#ifndef SIDEWARP_TESTS_SOAK_ATTENTION_LOAD_H_
#define SIDEWARP_TESTS_SOAK_ATTENTION_LOAD_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "sidewarp/client.h"
#include "tests/soak/round.h"

namespace sidewarp::soak {

// A decode step over some keys, and its right result for each head.
struct AttentionCase {
  AttentionRequest request;
  std::vector<std::vector<float>> expected;
};

class AttentionLoad {
 public:
  explicit AttentionLoad(uint64_t seed);

  void AddCall(const Client& client, Round& round) const;

 private:
  std::vector<AttentionCase> cases_;
};

// It decodes one sequence over and over, and forks, truncates and exports it on the way.
class CacheLoad {
 public:
  CacheLoad(const Client& client, uint64_t seed);
  ~CacheLoad();

  // At most once in a round.
  void AddStep(Round& round);

 private:
  void Rearrange(Round& round);

  std::vector<AttentionCase> steps_;  // The keys of each are those of the one before, and one more.
  KvCache cache_;
  int64_t length_ = 0;
};

}  // namespace sidewarp::soak

#endif  // SIDEWARP_TESTS_SOAK_ATTENTION_LOAD_H_
