#include "server/security/tls_files.h"

#include <type_traits>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "openssl/err.h"
#include "openssl/pem.h"
#include "openssl/ssl.h"
#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

template <class T, auto kFree>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(kFree), kFree>>;
using Certificate = Owned<X509, X509_free>;

Owned<BIO, BIO_free> ReaderOf(const std::string& text) {
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// OpenSSL would otherwise ask at the terminal.
int NoPassphrase(char*, int, int, void*) { return -1; }

std::string LastTlsError() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason == nullptr ? "no reason is known" : reason;
}

// OpenSSL passes over a first line that has been cut short, as over any other text.
bool EndsInsideAMarker(std::string_view text) {
  const std::string_view last_line = text.substr(text.rfind('\n') + 1);
  return last_line.starts_with('-') && !last_line.starts_with("-----END ");
}

absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& path,
                                                           const std::string& text) {
  const auto reader = ReaderOf(text);
  std::vector<Certificate> certificates;
  while (X509* certificate = PEM_read_bio_X509(reader.get(), nullptr, NoPassphrase, nullptr)) {
    certificates.emplace_back(certificate);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE || EndsInsideAMarker(text)) {
    return Invalid(path, ": certificate ", certificates.size() + 1, " is damaged or cut short");
  }
  if (certificates.empty()) return Invalid(path, ": has no certificate in PEM form");
  return certificates;
}

absl::Status CheckPem(const SecurityOptions& options, const TlsPem& pem) {
  const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
  SW_ASSIGN_OR_RETURN(const auto chain, ParseCertificates(options.tls_cert, pem.chain));
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(ReaderOf(pem.key).get(), nullptr, NoPassphrase, nullptr));
  if (key == nullptr) {
    return Invalid(options.tls_key, ": has no whole private key in PEM form without a passphrase");
  }
  if (X509_check_private_key(chain.front().get(), key.get()) != 1) {
    return Invalid(options.tls_key, ": is not the key of the first certificate in ",
                   options.tls_cert);
  }
  // This refuses what a handshake would, such as a key that is too short.
  const Owned<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_server_method()));
  bool usable = context != nullptr && SSL_CTX_use_certificate(context.get(), chain[0].get()) == 1;
  for (size_t i = 1; usable && i < chain.size(); ++i) {
    usable = SSL_CTX_add1_chain_cert(context.get(), chain[i].get()) == 1;
  }
  if (!usable) return Invalid(options.tls_cert, ": cannot be used: ", LastTlsError());
  if (options.tls_client_ca.empty()) return absl::OkStatus();
  return ParseCertificates(options.tls_client_ca, pem.client_ca).status();
}

void WarnIfExpired(const std::string& path, const std::string& chain) {
  const Certificate first(PEM_read_bio_X509(ReaderOf(chain).get(), nullptr, NoPassphrase, nullptr));
  LOG_IF(WARNING, X509_cmp_current_time(X509_get0_notAfter(first.get())) < 0)
      << path << " has expired, so clients will refuse it";
}

std::vector<std::string> TlsPathsOf(const SecurityOptions& options) {
  std::vector<std::string> paths = {options.tls_cert, options.tls_key};
  if (!options.tls_client_ca.empty()) paths.push_back(options.tls_client_ca);
  return paths;
}

TlsPem PemOf(const std::vector<std::string>& contents) {
  return {contents[0], contents[1], contents.size() > 2 ? contents[2] : ""};
}

}  // namespace

absl::StatusOr<std::unique_ptr<FileWatcher>> WatchTlsFiles(
    const SecurityOptions& options, std::function<absl::Status(const TlsPem&)> use) {
  return FileWatcher::Start(
      TlsPathsOf(options), options.reload_interval,
      [options, use = std::move(use)](const std::vector<std::string>& contents) -> absl::Status {
        const TlsPem pem = PemOf(contents);
        SW_RETURN_IF_ERROR(CheckPem(options, pem));
        WarnIfExpired(options.tls_cert, pem.chain);
        return use(pem);
      });
}

absl::Status CheckTlsFiles(const SecurityOptions& options) {
  SW_ASSIGN_OR_RETURN(const std::vector<std::string> contents, ReadSmallFiles(TlsPathsOf(options)));
  return CheckPem(options, PemOf(contents));
}

}  // namespace sidewarp::server
