// Lookups in a model that is swapped meanwhile, and writes. Every value is a small integer, so
// results are exact.
#ifndef SIDEWARP_TESTS_SOAK_MODEL_LOAD_H_
#define SIDEWARP_TESTS_SOAK_MODEL_LOAD_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sidewarp/client.h"
#include "sidewarp/mutex.h"
#include "tests/soak/round.h"

namespace sidewarp::soak {

// All threads share it. Each load adds another salt to every element, so a result tells which load
// it came from, and that must be the load of the version that the reply names.
class SwappedModel {
 public:
  // One thread at a time.
  void Swap(const Client& client, Round& round);
  void AddLookup(const Client& client, Round& round);

 private:
  void CheckSalt(int64_t version, float salt);

  int loads_ = 0;
  Mutex mutex_;
  // A lookup may hear of a version before its load does.
  absl::flat_hash_map<int64_t, float> salts_ ABSL_GUARDED_BY(mutex_);
};

// One thread's own model, and what it should hold.
class WrittenModel {
 public:
  explicit WrittenModel(std::string name);

  // At most once in a round.
  void AddCall(const Client& client, Round& round);

 private:
  void AddUpsert(const Client& client, Round& round);
  void AddUpdate(const Client& client, Round& round);
  void AddReadBack(const Client& client, Round& round) const;

  const std::string name_;
  std::vector<float> rows_;
  int64_t version_ = 0;
  int64_t calls_ = 0;
};

}  // namespace sidewarp::soak

#endif  // SIDEWARP_TESTS_SOAK_MODEL_LOAD_H_
