// The arguments of `sidewarp top`.
#include "client/cli/top.h"

#include "client/cli/arguments/command_line.h"
#include "client/cli/arguments/options.h"

namespace sidewarp::cli {
namespace {

void AddTop(CommandLine& line) {
  auto& flags = line.NewFlags<TopFlags>();
  CLI::App& app = line.AddCommand("top", "Watch rates, latencies, batch sizes and memory; q quits",
                                  "top --interval 5",
                                  [&](const ServerFlags& server) { return Top(server, flags); });
  AddNumber(app, "--interval", flags.interval_seconds, 0.05, 3600, "Seconds between frames");
  app.add_flag("--plain", flags.plain, "Print one frame below another, as when not on a terminal");
  AddNumber(app, "--frames", flags.frames, 1, 1e9, "Print so many plain frames, and stop");
}

const Registration kTopCommand(45, AddTop);

}  // namespace
}  // namespace sidewarp::cli
