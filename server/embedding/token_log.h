// The tokens of a model's latest writes.
#ifndef SIDEWARP_SERVER_EMBEDDING_TOKEN_LOG_H_
#define SIDEWARP_SERVER_EMBEDDING_TOKEN_LOG_H_

#include <array>
#include <deque>
#include <optional>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "server/storage/data_folder.h"

namespace sidewarp::server::embedding {

using Token = std::array<char, 16>;

// Nothing unless `bytes` have a token's size.
inline std::optional<Token> TokenOf(std::string_view bytes) {
  Token token;
  if (bytes.size() != token.size()) return std::nullopt;
  bytes.copy(token.data(), token.size());
  return token;
}

class TokenLog {
 public:
  bool Has(const Token& token) const { return tokens_.contains(token); }

  // REQUIRES: !Has(token).
  void Add(const Token& token) {
    tokens_.insert(token);
    oldest_first_.push_back(token);
    if (std::ssize(oldest_first_) <= storage::StoredVersion::kTokensKept) return;
    tokens_.erase(oldest_first_.front());
    oldest_first_.pop_front();
  }

 private:
  absl::flat_hash_set<Token> tokens_;
  std::deque<Token> oldest_first_;
};

}  // namespace sidewarp::server::embedding

#endif  // SIDEWARP_SERVER_EMBEDDING_TOKEN_LOG_H_
