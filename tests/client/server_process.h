// The real server, as a child of the test.
#ifndef SIDEWARP_TESTS_CLIENT_SERVER_PROCESS_H_
#define SIDEWARP_TESTS_CLIENT_SERVER_PROCESS_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tests/support/scratch_folder.h"

namespace sidewarp {

// It starts with the model "shop". Row r of its table "narrow" is {r, -r}, and of "wide" 1,000
// times 10 r. Both have 8 rows.
class ServerProcess {
 public:
  static constexpr int kWideDim = 1000;

  explicit ServerProcess(std::vector<std::string> flags = {}, std::string devices = "cpu");
  ~ServerProcess() { Kill(); }

  // Both stay the same over restarts.
  const std::string& tcp_address() const { return tcp_address_; }
  std::string unix_address() const { return "unix:" + folder_.PathOf("s"); }
  const ScratchFolder& folder() const { return folder_; }

  void Start();
  void Kill();
  // While it is frozen, calls stay unanswered.
  void Freeze() const;
  void Thaw() const;

 private:
  const ScratchFolder folder_;
  const std::vector<std::string> flags_;
  const std::string devices_;
  std::string tcp_address_ = "127.0.0.1:0";
  pid_t pid_ = 0;
};

// Polls for a generous while.
bool Eventually(absl::FunctionRef<bool()> condition);

}  // namespace sidewarp

#endif  // SIDEWARP_TESTS_CLIENT_SERVER_PROCESS_H_
