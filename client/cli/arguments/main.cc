#include <cstdio>
#include <exception>

#include "absl/log/initialize.h"
#include "client/cli/arguments/command_line.h"

int main(int argc, char** argv) {
  absl::InitializeLog();
  try {
    return sidewarp::cli::CommandLine().Run(argc, argv);
  } catch (const std::exception& error) {  // Such as running out of memory or of threads.
    std::fprintf(stderr, "sidewarp: %s\n", error.what());
    return sidewarp::cli::kFailed;
  }
}
