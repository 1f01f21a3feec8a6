#include "tests/client/server_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

#include "sidewarp/unix_socket.h"

namespace sidewarp {
namespace {

std::string ShopFile() {
  std::vector<float> rows;
  for (int r = 0; r < 8; ++r)
    rows.insert(rows.end(), {static_cast<float>(r), static_cast<float>(-r)});
  for (int r = 0; r < 8; ++r)
    rows.resize(rows.size() + ServerProcess::kWideDim, static_cast<float>(10 * r));
  return SafetensorsBytes(R"({"narrow":{"dtype":"F32","shape":[8,2],"data_offsets":[0,64]},)"
                          R"("wide":{"dtype":"F32","shape":[8,1000],"data_offsets":[64,32064]}})",
                          BytesOf(rows));
}

}  // namespace

ServerProcess::ServerProcess(std::vector<std::string> flags, std::string devices)
    : flags_(std::move(flags)), devices_(std::move(devices)) {
  folder_.Write("shop.safetensors", ShopFile());
  Start();
}

void ServerProcess::Start() {
  const char* bin_dir = std::getenv("SIDEWARP_BIN_DIR");
  std::vector<std::string> arguments = {
      std::string(bin_dir != nullptr ? bin_dir : SIDEWARP_DEFAULT_BIN_DIR) + "/sidewarp-server",
      "--devices=" + devices_,
      "--metrics=127.0.0.1:0",
      "--listen=" + tcp_address_,
      "--listen=" + unix_address(),
      "--model=shop=" + folder_.PathOf("shop.safetensors")};
  arguments.insert(arguments.end(), flags_.begin(), flags_.end());
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

  int ends[2];
  CHECK_EQ(pipe2(ends, O_CLOEXEC), 0);
  const FileDescriptor output(ends[0]);
  // Not fork, whose handlers in gRPC would disturb the clients that are connected.
  pid_ = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // A test that crashes leaves no server behind.
    dup2(ends[1], STDOUT_FILENO);
    execv(argv[0], argv.data());
    _exit(127);
  }
  close(ends[1]);
  CHECK_GT(pid_, 0);

  std::string line;
  for (char c = 0; read(output.get(), &c, 1) == 1 && c != '\n';) line += c;
  const size_t start = line.find("127.0.0.1:");
  CHECK(line.starts_with("sidewarp-server ready: ") && start != std::string::npos)
      << arguments[0] << " did not become ready";
  tcp_address_ = line.substr(start, line.find_first_of(", ", start) - start);
}

void ServerProcess::Kill() {
  if (pid_ <= 0) return;
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

void ServerProcess::Freeze() const {
  kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void ServerProcess::Thaw() const { kill(pid_, SIGCONT); }

bool Eventually(absl::FunctionRef<bool()> condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

}  // namespace sidewarp
