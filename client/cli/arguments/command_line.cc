#include "client/cli/arguments/command_line.h"

#include <cstdio>
#include <map>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cli/arguments/options.h"

namespace sidewarp::cli {
namespace {

constexpr int kBadUsage = 2;

using Registry = std::multimap<int, void (*)(CommandLine&)>;

Registry& Registered() {
  static absl::NoDestructor<Registry> registry;
  return *registry;
}

// `app` is the last command that was recognised.
std::string Complaint(const CLI::App& app, const CLI::ParseError& error) {
  // Groups of options are subcommands without a name.
  const auto commands =
      app.get_subcommands([](const CLI::App* sub) { return !sub->get_name().empty(); });
  const std::vector<std::string> extras = app.remaining();
  if (commands.empty() || extras.empty() || extras[0].starts_with('-')) {
    return std::string(absl::StripPrefix(error.what(), app.get_name() + ": "));
  }
  const auto name = [](std::string* text, const CLI::App* sub) { *text += sub->get_name(); };
  return absl::StrFormat("'%s' is not one of %s", extras[0], absl::StrJoin(commands, ", ", name));
}

}  // namespace

Registration::Registration(int rank, void (*add)(CommandLine&)) noexcept {
  Registered().emplace(rank, add);
}

CommandLine::CommandLine() {
  app_.set_version_flag("--version", SIDEWARP_VERSION);
  app_.require_subcommand(0, 1);
  app_.footer("Start with `sidewarp status`. `sidewarp COMMAND --help` describes a command.");
  AddServerFlags(app_);
  for (const auto& [rank, add] : Registered()) add(*this);
}

int CommandLine::Run(int argc, char** argv) {
  try {
    app_.parse(argc, argv);
  } catch (const CLI::Success& asked_for_help) {
    return app_.exit(asked_for_help);
  } catch (const CLI::ParseError& error) {
    std::string command = "sidewarp";
    const CLI::App* app = &app_;
    while (!app->get_subcommands().empty()) {
      app = app->get_subcommands().front();
      command += " " + app->get_name();
    }
    absl::FPrintF(stderr, "sidewarp: %s\n`%s --help` describes the arguments.\n",
                  Complaint(*app, error), command);
    return kBadUsage;
  }
  if (!chosen_) {
    absl::FPrintF(stderr, "%s", app_.help());
    return kBadUsage;
  }
  absl::Status status = chosen_(server_);
  if (std::fflush(stdout) != 0) status.Update(absl::ErrnoToStatus(errno, "standard output"));
  if (status.ok()) return 0;
  absl::FPrintF(stderr, "sidewarp: %s\n", status.message());
  if (absl::IsDeadlineExceeded(status)) absl::FPrintF(stderr, "--timeout allows more time.\n");
  return kFailed;
}

CLI::App& CommandLine::AddCommand(const std::string& name, const std::string& help,
                                  const std::string& example, const Action& action,
                                  CLI::App* group) {
  CLI::App& command = *(group == nullptr ? app_ : *group).add_subcommand(name, help);
  command.footer("Example: sidewarp " + example);
  command.callback([this, action] { chosen_ = action; });
  AddServerFlags(command);
  return command;
}

CLI::App& CommandLine::AddGroup(const std::string& name, const std::string& help,
                                const std::string& footer) {
  CLI::App& group = *app_.add_subcommand(name, help);
  group.require_subcommand(0, 1);
  group.footer(footer);
  AddServerFlags(group);
  return group;
}

// To each command as well, so that they are in its help and may follow its name.
void CommandLine::AddServerFlags(CLI::App& app) {
  const std::string group = "SERVER";
  CLI::Option* address =
      app.add_option("-a,--address,--server", server_.address,
                     "HOST:PORT, unix:PATH, a list of those with commas, or dns:///NAME:PORT")
          ->capture_default_str()
          ->group(group);
  // The top level is handled first, so that a command's own --address prevails.
  if (&app == &app_) address->envname("SIDEWARP_ADDRESS");
  AddChoice<Transport>(app, "--transport", server_.transport,
                       {{"auto", Transport::kAuto},
                        {"lane", Transport::kLane},
                        {"shm", Transport::kLane},
                        {"stream", Transport::kGrpc},
                        {"grpc", Transport::kGrpc},
                        {"unary", Transport::kUnary}},
                       "auto (default) takes the lane at a unix address, and else a gRPC stream")
      ->group(group);
  AddNumber(app, "--timeout", server_.timeout_seconds, 1e-6, 1e6,
            "Seconds after which a call is given up")
      ->group(group);
  const auto add_text = [&](const std::string& name, std::string& text, const std::string& form,
                            const std::string& help) {
    const auto check = [](const std::string& given) { return given.empty() ? "it is empty" : ""; };
    app.add_option(name, text, help)->type_name(form)->check(check)->group(group);
  };
  add_text("--token-file", server_.token_file, "FILE",
           "Holds the token to send (default: $SIDEWARP_TOKEN)");
  app.add_flag("--tls", server_.use_tls, "Use TLS, as each of the following implies")->group(group);
  add_text("--tls-ca", server_.tls.ca, "FILE", "The authorities to trust (default: the system's)");
  add_text("--tls-cert", server_.tls.cert, "FILE", "This client's certificate");
  add_text("--tls-key", server_.tls.key, "FILE", "Its private key");
  add_text("--tls-server-name", server_.tls.server_name, "NAME",
           "What the server's certificate must name (default: its host)");
}

}  // namespace sidewarp::cli
