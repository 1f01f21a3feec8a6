// What the client knows of a cache.
//
// Its lengths are the truth: they count the tokens of the calls that the caller saw succeed. The
// server's layer is longer if an append took place whose answer was lost. Each step states its
// length, so the next one finds that out, rolls the layer back and goes again.
#ifndef SIDEWARP_CLIENT_CPP_KV_LEDGER_H_
#define SIDEWARP_CLIENT_CPP_KV_LEDGER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/kv/leases.h"
#include "sidewarp/kv_cache.h"
#include "sidewarp/mutex.h"

namespace sidewarp::v1 {
class KvCacheInfo;
}

namespace sidewarp::internal {

// Thread-safe. The cache is kept for as long as this lives.
class Ledger {
 public:
  Ledger(std::shared_ptr<Leases> leases, const v1::KvCacheInfo& info);
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger() { leases_->ReleaseSoon(id_); }

  static const std::shared_ptr<Ledger>& Of(const KvCache& cache) { return cache.ledger_; }

  const std::shared_ptr<Leases>& leases() const { return leases_; }
  const std::string& id() const { return id_; }
  const KvCacheSpec& spec() const { return spec_; }
  std::vector<int64_t> lengths() const;

  // The layer's length, unless a call is changing it. With `claim`, the caller is now the one that
  // is, until it calls Release with the length that it leaves.
  absl::StatusOr<int64_t> Open(int layer, bool claim);
  void Release(int layer, int64_t length);

  // Tells the server to drop the tokens from `length` on, in one layer or all.
  absl::Status SendTruncate(int64_t length, std::optional<int> layer,
                            const CallOptions& options) const;

 private:
  const std::shared_ptr<Leases> leases_;
  const std::string id_;
  const KvCacheSpec spec_;

  mutable Mutex mutex_;
  std::vector<int64_t> lengths_ ABSL_GUARDED_BY(mutex_);
  std::vector<bool> claimed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::internal

#endif  // SIDEWARP_CLIENT_CPP_KV_LEDGER_H_
