// Installs the client, and builds and runs a program against the installed package.
#include <cstdlib>
#include <string>

#include "gtest/gtest.h"
#include "tests/client/server_process.h"

namespace sidewarp {
namespace {

bool Succeeds(std::initializer_list<std::string> words) {
  std::string command;
  for (const std::string& word : words) command += "'" + word + "' ";
  return std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor)
}

TEST(PackageTest, AnInstalledClientCanBeUsed) {
  const ServerProcess server;
  const std::string prefix = server.folder().PathOf("prefix");
  const std::string build = server.folder().PathOf("build");
  ASSERT_TRUE(
      Succeeds({CMAKE, "--install", BUILD_DIR, "--component", "client", "--prefix", prefix}));
  ASSERT_TRUE(
      Succeeds({CMAKE, "-S", CONSUMER_DIR, "-B", build, "-G", GENERATOR,
                std::string("-DCMAKE_CXX_COMPILER=") + COMPILER, "-DCMAKE_PREFIX_PATH=" + prefix}));
  ASSERT_TRUE(Succeeds({CMAKE, "--build", build}));
  EXPECT_TRUE(Succeeds({build + "/consumer", server.unix_address()}));
  EXPECT_TRUE(Succeeds({build + "/consumer", server.tcp_address()}));
  EXPECT_TRUE(Succeeds({prefix + "/bin/sidewarp", "status", "--address", server.tcp_address()}));
}

}  // namespace
}  // namespace sidewarp
