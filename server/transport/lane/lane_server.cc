#include "server/transport/lane/lane_server.h"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "server/base/errors.h"
#include "server/base/listen_errors.h"
#include "server/security/socket_mode.h"
#include "server/security/tokens.h"
#include "server/transport/lane/poller.h"
#include "sidewarp/lane_layout.h"
#include "sidewarp/status_macros.h"
#include "sidewarp/v1/lane.pb.h"

namespace sidewarp::server {
namespace {

constexpr Duration kHelloTimeout = std::chrono::seconds(5);
constexpr Duration kAcceptPause = std::chrono::milliseconds(100);
constexpr size_t kMostAwaitedHellos = 256;  // Once all lanes are taken. Others wait in the backlog.
constexpr int kTickMillis = 10;
constexpr size_t kPageBytes = 4096;

// A socket that a crashed server left behind is replaced.
absl::StatusOr<FileDescriptor> Listen(const std::string& path) {
  SW_RETURN_IF_ERROR(CheckSocketPath(path));
  unlink(path.c_str());
  return ListenForPackets(path);
}

}  // namespace

LaneServer::LaneServer(const LaneOptions& options, const Services& services)
    : options_(options),
      services_(services),
      budget_("lane memory (--lane-memory)", options.total_bytes),
      places_(services.limits.lanes, "lanes and added spaces", "--max-lanes") {}

absl::StatusOr<std::unique_ptr<LaneServer>> LaneServer::Start(const LaneOptions& options,
                                                              const Services& services) {
  std::unique_ptr<LaneServer> server(new LaneServer(options, services));
  if (options.socket_paths.empty()) return server;
  for (const std::string& path : options.socket_paths) {
    SW_RETURN_IF_ERROR(ListenWithMode({path}, options.socket_mode, [&]() -> absl::Status {
      SW_ASSIGN_OR_RETURN(FileDescriptor listener, Listen(path));
      server->listeners_.push_back(std::move(listener));
      return absl::OkStatus();
    }));
  }
  for (int i = 0; i < options.threads; ++i) {
    server->pollers_.push_back(std::make_unique<Poller>(services, options.spin));
  }
  server->thread_ = std::thread(&LaneServer::Run, server.get());
  return server;
}

LaneServer::~LaneServer() { BeginDrain(Clock::now()); }

void LaneServer::BeginDrain(Time deadline) {
  stop_.Ring();
  if (thread_.joinable()) thread_.join();
  for (size_t i = 0; i < listeners_.size(); ++i) unlink(options_.socket_paths[i].c_str());
  listeners_.clear();
  for (const auto& poller : pollers_) poller->BeginDrain(deadline);
}

void LaneServer::AwaitDrain() {
  for (const auto& poller : pollers_) poller->AwaitDrain();
}

size_t LaneServer::lanes() const {
  size_t count = 0;
  for (const auto& poller : pollers_) count += poller->lanes();
  return count;
}

void LaneServer::Run() {
  pthread_setname_np(pthread_self(), "sw-lane-greeter");
  std::vector<pollfd> watched;
  while (true) {
    const bool accepting = Clock::now() >= accept_after_ &&
                           connections_.size() < services_.limits.lanes + kMostAwaitedHellos;
    bool has_timers = !accepting || !closing_.empty();
    watched.clear();
    for (const Connection& connection : connections_) {
      // After the hello, packets are wake-ups for a poller.
      const bool greeted = connection.memory != nullptr;
      watched.push_back({connection.socket->get(), greeted ? short{POLLRDHUP} : short{POLLIN}});
      has_timers |= !greeted;
    }
    for (const FileDescriptor& listener : listeners_) {
      watched.push_back({accepting ? listener.get() : -1, POLLIN});
    }
    watched.push_back({stop_.fd(), POLLIN});
    poll(watched.data(), watched.size(), has_timers ? kTickMillis : -1);
    if (watched.back().revents != 0) return;

    const Time polled = Clock::now();
    auto event = watched.begin();
    std::vector<Connection*> hellos;
    for (Connection& connection : connections_) {
      const bool happened = (event++)->revents != 0;
      if (connection.memory != nullptr) {
        if (happened) Close(connection);
      } else if (happened) {
        hellos.push_back(&connection);
      } else {
        connection.closed = polled >= connection.hello_deadline;
      }
    }
    for (const FileDescriptor& listener : listeners_) {
      if ((event++)->revents != 0) Accept(listener.get());
    }
    FreeWhatIsUnused();  // First, so that what a client has just given back is there to be had.
    for (Connection* connection : hellos) Greet(*connection);
    if (!hellos.empty()) FreeWhatIsUnused();
  }
}

void LaneServer::Accept(int listener) {
  FileDescriptor socket(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid()) {
    // Out of descriptors, the listener would stay readable and this thread would spin.
    if (errno != EAGAIN && errno != ECONNABORTED) accept_after_ = Clock::now() + kAcceptPause;
    return;
  }
  Connection& connection = connections_.emplace_back();
  connection.socket = std::make_shared<FileDescriptor>(std::move(socket));
  connection.hello_deadline = Clock::now() + kHelloTimeout;
}

void LaneServer::Greet(Connection& connection) {
  const absl::StatusOr<Packet> packet = ReceivePacket(connection.socket->get());
  v1::LaneHello hello;
  v1::LaneWelcome welcome;
  FileDescriptor file;
  const absl::Status granted = packet.ok() && hello.ParseFromString(packet->bytes)
                                   ? Welcome(hello, connection, welcome, file)
                                   : Invalid("the first packet must be a LaneHello");
  if (!granted.ok()) EncodeError(granted, *welcome.mutable_error());
  const absl::Status sent = SendPacket(connection.socket->get(), welcome.SerializeAsString(),
                                       granted.ok() ? file.get() : -1);
  connection.closed = !granted.ok() || !sent.ok();
  if (connection.closed || hello.lane() != 0) return;
  (*std::ranges::min_element(pollers_, {}, &Poller::lanes))
      ->Add(connection.socket, connection.memory,
            services_.tokens == nullptr ? nullptr : services_.tokens->Find(hello.token()));
}

absl::Status LaneServer::Welcome(const v1::LaneHello& hello, Connection& connection,
                                 v1::LaneWelcome& welcome, FileDescriptor& file) {
  if (services_.tokens != nullptr) {
    SW_RETURN_IF_ERROR(services_.tokens->Check(hello.token(), Role::kCompute));
  }
  if (hello.version() == 0) return Invalid("version is 0; the lane protocol begins at 1");
  if (hello.size() == 0 || hello.size() > kMaxTensorBytes) {
    return Invalid("size is ", hello.size(), "; it must be from 1 to 2^48");
  }
  SW_ASSIGN_OR_RETURN(connection.place, places_.Take());
  std::shared_ptr<Budget> client;
  if (hello.lane() == 0) {
    client = std::make_shared<Budget>("this client's lane memory (--lane-client-memory)",
                                      options_.client_bytes);
  } else {
    const auto owner = std::ranges::find(connections_, hello.lane(), &Connection::lane);
    if (owner == connections_.end()) {
      return absl::NotFoundError(absl::StrCat("lane ", hello.lane(), " is not open"));
    }
    client = owner->memory->client_budget();
  }
  const size_t space_offset = hello.lane() == 0 ? sizeof(lane::Header) : 0;
  const size_t size = (space_offset + hello.size() + kPageBytes - 1) / kPageBytes * kPageBytes;
  SW_ASSIGN_OR_RETURN(connection.memory,
                      LaneMemory::Create(size, budget_, std::move(client), services_.pool, file));
  const uint64_t id = connection.listing.emplace(services_.buffers, connection.memory).id();
  connection.lane = hello.lane() == 0 ? id : hello.lane();
  welcome.set_version(std::min(hello.version(), lane::kVersion));
  welcome.set_buffer(id);
  welcome.set_size(size);
  welcome.set_space_offset(space_offset);
  return absl::OkStatus();
}

void LaneServer::Close(Connection& connection) {
  connection.closed = true;
  if (connection.listing->id() != connection.lane) return;
  for (Connection& added : connections_) added.closed |= added.lane == connection.lane;
}

void LaneServer::FreeWhatIsUnused() {
  connections_.remove_if([this](Connection& connection) {
    if (connection.closed && connection.memory) closing_.push_back(connection.memory);
    return connection.closed;
  });
  // Ours is the last reference, and being delisted it can get no other.
  std::erase_if(closing_, [](const auto& memory) { return memory.use_count() == 1; });
}

}  // namespace sidewarp::server
