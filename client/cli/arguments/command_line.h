// The `sidewarp` command's arguments. Only this folder sees CLI11, which is slow to compile. Each
// of its files describes some commands, and adds them with a Registration.
#ifndef SIDEWARP_CLIENT_CLI_ARGUMENTS_COMMAND_LINE_H_
#define SIDEWARP_CLIENT_CLI_ARGUMENTS_COMMAND_LINE_H_

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/commands.h"

namespace sidewarp::cli {

inline constexpr int kFailed = 1;

class CommandLine {
 public:
  using Action = std::function<absl::Status(const ServerFlags& server)>;

  CommandLine();

  // Returns the exit status.
  int Run(int argc, char** argv);

  // Somewhere for options to be parsed into, which lasts as long as the command line.
  template <class Flags>
  Flags& NewFlags() {
    const auto flags = std::make_shared<Flags>();
    flags_.push_back(flags);
    return *flags;
  }

  // Both come with the options that name the server. A group only holds commands.
  CLI::App& AddCommand(const std::string& name, const std::string& help, const std::string& example,
                       const Action& action, CLI::App* group = nullptr);
  CLI::App& AddGroup(const std::string& name, const std::string& help, const std::string& footer);

 private:
  void AddServerFlags(CLI::App& app);

  CLI::App app_{"Calls a Sidewarp server.", "sidewarp"};
  Action chosen_;
  ServerFlags server_;
  std::vector<std::shared_ptr<void>> flags_;
};

// A constant at namespace scope. The help lists commands by rising `rank`.
struct Registration {
  Registration(int rank, void (*add)(CommandLine& line)) noexcept;
};

}  // namespace sidewarp::cli

#endif  // SIDEWARP_CLIENT_CLI_ARGUMENTS_COMMAND_LINE_H_
