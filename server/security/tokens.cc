#include "server/security/tokens.h"

#include <algorithm>
#include <map>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "openssl/crypto.h"
#include "openssl/sha.h"
#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

constexpr size_t kMaxTokenBytes = 2048;  // It must fit a LaneHello.

// Digests have one length, so comparing them hides the tokens' lengths too.
Tokens::Digest DigestOf(std::string_view token) {
  Tokens::Digest digest;
  CHECK(SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data()));
  return digest;
}

// Errors give a line's number alone, since any word on it may be a token.
absl::StatusOr<std::map<Tokens::Digest, Role>> ParseTokens(std::string_view text) {
  if (absl::StripAsciiWhitespace(text).empty()) return Invalid("is empty");
  std::map<Tokens::Digest, Role> roles;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string_view> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    if (words.size() != 2 || (words[0] != "compute" && words[0] != "admin")) {
      return Invalid("line ", number, R"( must be "compute TOKEN" or "admin TOKEN")");
    }
    if (words[1].size() > kMaxTokenBytes || !std::ranges::all_of(words[1], absl::ascii_isgraph)) {
      return Invalid("line ", number, ": a token is printable ASCII, of at most ", kMaxTokenBytes,
                     " bytes");
    }
    const Role role = words[0] == "admin" ? Role::kAdmin : Role::kCompute;
    if (roles.emplace(DigestOf(words[1]), role).first->second != role) {
      return Invalid("line ", number, " gives an earlier line's token another role");
    }
  }
  return roles;
}

}  // namespace

std::string_view BearerToken(std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) return {};
  return absl::StripAsciiWhitespace(authorization.substr(kScheme.size()));
}

absl::StatusOr<std::unique_ptr<Tokens>> Tokens::Open(const std::string& path,
                                                     Duration reload_interval) {
  std::unique_ptr<Tokens> tokens(new Tokens);
  const auto apply = [self = tokens.get(), path](const std::vector<std::string>& contents) {
    return InContext(path, self->Replace(contents.front()));
  };
  SW_ASSIGN_OR_RETURN(tokens->watcher_, FileWatcher::Start({path}, reload_interval, apply));
  return tokens;
}

absl::Status Tokens::Replace(std::string_view text) {
  SW_ASSIGN_OR_RETURN(auto roles, ParseTokens(text));
  const MutexLock lock(mutex_);
  // A removed token stays listed while a stream holds it, so that putting it back revives that too.
  std::erase_if(entries_, [](const Entry& entry) { return entry.grant.use_count() == 1; });
  for (const Entry& entry : entries_) {
    const auto listed = roles.extract(entry.digest);
    entry.grant->set_role(listed.empty() ? Role::kNone : listed.mapped());
  }
  for (const auto& [digest, role] : roles) {
    entries_.push_back({digest, std::make_shared<Grant>()});
    entries_.back().grant->set_role(role);
  }
  return absl::OkStatus();
}

std::shared_ptr<const Grant> Tokens::Find(std::string_view token) const {
  const Digest digest = DigestOf(token);
  std::shared_ptr<const Grant> grant = nothing_;
  const MutexLock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) grant = entry.grant;
  }
  return grant;
}

absl::Status Tokens::Check(std::string_view token, Role needed) const {
  if (needed == Role::kNone) return absl::OkStatus();
  if (token.empty()) {
    return absl::UnauthenticatedError("this server wants a bearer token, and none was sent");
  }
  return Find(token)->Check(needed);
}

}  // namespace sidewarp::server
