// Wires the parts of the server together, and takes them apart in order.
#ifndef SIDEWARP_SERVER_SERVER_H_
#define SIDEWARP_SERVER_SERVER_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/config.h"
#include "server/embedding/model_store.h"
#include "server/engine/device_pool.h"
#include "server/engine/watchdog.h"
#include "server/kv/cache_store.h"
#include "server/metrics/http_server.h"
#include "server/metrics/metrics.h"
#include "server/security/tokens.h"
#include "server/transport/buffer_registry.h"
#include "server/transport/grpc/grpc_server.h"
#include "server/transport/lane/lane_server.h"
#include "server/transport/services.h"

namespace sidewarp::server {

class Server final : private ExecutorObserver {
 public:
  // Opens the devices and loads the models. `on_last_device_failed` is called on any thread.
  static absl::StatusOr<std::unique_ptr<Server>> Open(const Config& config,
                                                      std::function<void()> on_last_device_failed);
  // Cancels what has not been drained.
  ~Server() override;

  // Returns once it is ready for calls.
  absl::Status Listen();
  // Tells the probes to send no more calls, but still takes those that come.
  void TurnUnready();
  // Refuses new calls and returns when the others are answered. At `deadline` it cancels those
  // that are queued. It never returns if a call is on a device that has hung.
  void Drain(Time deadline);

  // Where it listens, with the ports that were taken.
  std::string Addresses() const;
  bool AnyDeviceWorks() const { return working_devices_ > 0; }

 private:
  Server(const Config& config, std::function<void()> on_last_device_failed);

  absl::Status OpenSecurity();
  bool IsReady() const { return ready_ && AnyDeviceWorks(); }
  bool IsAlive() const { return !watchdog_->any_hung(); }

  absl::Status OpenPool();
  absl::Status OpenModelStore();
  absl::Status LoadModels();
  absl::Status OpenTransports();
  bool MayScrape(std::string_view authorization) const;

  void OnLaunch(std::string_view device, std::span<const std::unique_ptr<Job>> batch) override;
  void OnFailure(std::string_view device, const absl::Status& why) override;

  const Config config_;
  const std::function<void()> on_last_device_failed_;
  std::atomic<bool> ready_ = false;
  std::atomic<size_t> working_devices_ = 0;

  // Each uses those above it.
  std::unique_ptr<Tokens> tokens_;  // May be null.
  std::unique_ptr<Metrics> metrics_;
  std::unique_ptr<DevicePool> pool_;
  std::unique_ptr<Watchdog> watchdog_;
  std::unique_ptr<embedding::ModelStore> models_;
  embedding::KeptIds kept_ids_;
  embedding::WriteQueue writes_;
  std::unique_ptr<kv::CacheStore> caches_;
  BufferRegistry buffers_;
  std::optional<RateLimit> rate_;
  std::unique_ptr<Services> services_;
  std::unique_ptr<LaneServer> lanes_;
  std::unique_ptr<GrpcServer> grpc_;
  std::unique_ptr<HttpServer> http_;
};

}  // namespace sidewarp::server

#endif  // SIDEWARP_SERVER_SERVER_H_
