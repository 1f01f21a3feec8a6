// Opens lanes for clients on this host, as docs/lane-protocol.md describes.
#ifndef SIDEWARP_SERVER_TRANSPORT_LANE_LANE_SERVER_H_
#define SIDEWARP_SERVER_TRANSPORT_LANE_LANE_SERVER_H_

#include <sys/types.h>

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/base/budget.h"
#include "server/base/clock.h"
#include "server/transport/buffer_registry.h"
#include "server/transport/count_limit.h"
#include "server/transport/lane/doorbell.h"
#include "server/transport/lane/lane_memory.h"
#include "server/transport/services.h"
#include "sidewarp/unix_socket.h"

namespace sidewarp::v1 {
class LaneHello;
class LaneWelcome;
}  // namespace sidewarp::v1

namespace sidewarp::server {

class Poller;

struct LaneOptions {
  std::vector<std::string> socket_paths;
  size_t total_bytes = 0;
  size_t client_bytes = 0;
  int threads = 1;
  Duration spin{0};
  mode_t socket_mode = 0600;
};

// Its own thread does all that is slow: greeting clients, and making and freeing their memory.
class LaneServer {
 public:
  static absl::StatusOr<std::unique_ptr<LaneServer>> Start(const LaneOptions& options,
                                                           const Services& services);
  // Waits for the drain, or if none has begun, cancels all calls and waits for those launched.
  ~LaneServer();

  // Stops taking lanes and requests. Calls that are not answered by `deadline` are cancelled.
  void BeginDrain(Time deadline);
  void AwaitDrain();

  // Thread-safe.
  size_t bytes() const { return budget_.used(); }
  size_t lanes() const;

 private:
  struct Connection {
    std::shared_ptr<FileDescriptor> socket;
    Time hello_deadline;
    // After the hello. `lane` is the id of the lane that the memory is, or belongs to.
    std::shared_ptr<LaneMemory> memory;
    std::optional<BufferRegistry::Listing> listing;
    CountLimit::Place place;
    uint64_t lane = 0;
    bool closed = false;
  };

  LaneServer(const LaneOptions& options, const Services& services);

  void Run();
  void Accept(int listener);
  void Greet(Connection& connection);
  absl::Status Welcome(const v1::LaneHello& hello, Connection& connection, v1::LaneWelcome& welcome,
                       FileDescriptor& file);
  void Close(Connection& connection);
  void FreeWhatIsUnused();

  const LaneOptions options_;
  const Services& services_;
  Budget budget_;
  CountLimit places_;
  std::vector<FileDescriptor> listeners_;
  Doorbell stop_;

  // The thread's own, while it runs.
  std::list<Connection> connections_;
  std::vector<std::shared_ptr<LaneMemory>> closing_;  // Still used by a poller or a launch.
  Time accept_after_;

  std::vector<std::unique_ptr<Poller>> pollers_;
  std::thread thread_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_TRANSPORT_LANE_LANE_SERVER_H_
