#include "server/server.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "server/base/errors.h"
#include "server/embedding/model_builder.h"
#include "server/embedding/recovery.h"
#include "server/security/exposure.h"
#include "server/security/tls_files.h"
#include "server/storage/data_folder.h"
#include "server/transport/messages.h"
#include "server/transport/oip/service.h"
#include "sidewarp/host_limits.h"
#include "sidewarp/lane_layout.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server {
namespace {

template <class Memory>
void ExportMemory(Metrics& metrics, const std::string& device, const std::string& use,
                  const Memory& memory) {
  const std::map<std::string, std::string> labels = {{"device", device}, {"use", use}};
  metrics.AddGauge("sidewarp_memory_bytes", "Memory in use.", labels,
                   [&] { return memory.used(); });
  metrics.AddGauge("sidewarp_memory_limit_bytes", "The most memory that may be used.", labels,
                   [&] { return memory.limit(); });
}

void ExportPool(Metrics& metrics, const DevicePool& pool, const embedding::WriteQueue& writes) {
  ExportMemory(metrics, "host", "calls", pool.host_arena());
  for (const PoolMember& member : pool.members()) {
    if (member.call_arena) ExportMemory(metrics, member.name(), "calls", *member.call_arena);
    ExportMemory(metrics, member.name(), "tables", *member.table_budget);
    metrics.AddGauge("sidewarp_queue_depth", "Calls that wait for their launch or their turn.",
                     {{"device", member.name()}},
                     [&] { return writes.QueueDepth(*member.executor); });
    metrics.AddGauge("sidewarp_device_up", "1 until the device fails.",
                     {{"device", member.name()}, {"backend", member.info().backend}},
                     [&] { return member.executor->failed() ? 0 : 1; });
  }
}

void ExportCaches(Metrics& metrics, const DevicePool& pool, kv::CacheStore& caches) {
  for (const PoolMember& member : pool.members()) {
    for (const auto& [state, count] :
         {std::pair("used", &kv::Usage::used_pages), std::pair("free", &kv::Usage::free_pages)}) {
      metrics.AddGauge("sidewarp_kv_pages", "Pages of 256 KiB for KV caches.",
                       {{"device", member.name()}, {"state", state}},
                       [&caches, &member, count] { return caches.UsageOf(member).*count; });
    }
    metrics.AddGauge("sidewarp_kv_caches", "Open KV caches.", {{"device", member.name()}},
                     [&] { return caches.UsageOf(member).caches; });
  }
}

LaneOptions LaneOptionsOf(const Config& config) {
  LaneOptions options = {
      .total_bytes = config.lane_bytes.value_or(UsableHostMemory() / 4),
      .client_bytes = config.lane_client_bytes.value_or(size_t{8} << 30),
      .threads = config.lane_threads.value_or(std::clamp(UsableCores() / 4, 1, 4)),
      .spin = config.executor.spin,
      .socket_mode = config.security.socket_mode};
  for (const std::string& address : config.grpc.addresses) {
    if (const std::optional<std::string> path = UnixPathOf(address)) {
      options.socket_paths.push_back(absl::StrCat(*path, lane::kSocketSuffix));
    }
  }
  return options;
}

}  // namespace

Server::Server(const Config& config, std::function<void()> on_last_device_failed)
    : config_(config),
      on_last_device_failed_(std::move(on_last_device_failed)),
      kept_ids_(Clock::now, config.kept_ids) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Open(const Config& config,
                                                     std::function<void()> on_last_device_failed) {
  std::unique_ptr<Server> server(new Server(config, std::move(on_last_device_failed)));
  SW_RETURN_IF_ERROR(server->OpenSecurity());
  SW_RETURN_IF_ERROR(server->OpenPool());
  // Before the models, so that a long load is seen to be alive.
  if (config.metrics_address != "off") {
    auto http = HttpServer::Start(config.metrics_address, config.http_backlog,
                                  {.metrics = [&s = *server] { return s.metrics_->Scrape(); },
                                   .may_scrape = std::bind_front(&Server::MayScrape, server.get()),
                                   .ready = std::bind_front(&Server::IsReady, server.get()),
                                   .alive = std::bind_front(&Server::IsAlive, server.get())});
    SW_RETURN_IF_ERROR(InContext("--metrics", http.status()));
    server->http_ = *std::move(http);
  }
  SW_RETURN_IF_ERROR(InContext("--data-dir", server->OpenModelStore()));
  SW_RETURN_IF_ERROR(InContext("--model", server->LoadModels()));
  return server;
}

absl::Status Server::Listen() {
  SW_RETURN_IF_ERROR(InContext("--listen", OpenTransports()));
  ready_ = true;
  return absl::OkStatus();
}

Server::~Server() { Drain(Clock::now()); }

void Server::TurnUnready() {
  ready_ = false;
  if (grpc_) grpc_->TurnUnready();
}

void Server::Drain(Time deadline) {
  TurnUnready();
  if (lanes_) lanes_->BeginDrain(deadline);
  if (grpc_) grpc_->Drain(deadline);
  if (lanes_) lanes_->AwaitDrain();  // Here, so that the probes are answered meanwhile.
}

absl::Status Server::OpenSecurity() {
  const SecurityOptions& options = config_.security;
  if (!options.tls_cert.empty()) SW_RETURN_IF_ERROR(InContext("TLS", CheckTlsFiles(options)));
  if (!options.token_file.empty()) {
    auto tokens = Tokens::Open(options.token_file, options.reload_interval);
    SW_RETURN_IF_ERROR(InContext("--token-file", tokens.status()));
    tokens_ = *std::move(tokens);
  }
  WarnOfExposure(config_.grpc.addresses, options);
  return absl::OkStatus();
}

bool Server::MayScrape(std::string_view authorization) const {
  return !config_.security.metrics_token ||
         tokens_->Check(BearerToken(authorization), Role::kCompute).ok();
}

absl::Status Server::OpenPool() {
  SW_ASSIGN_OR_RETURN(OpenedDevices opened, OpenDevices(config_.devices));
  std::vector<std::string> names;
  names.reserve(opened.devices.size());
  for (const DeviceSetup& setup : opened.devices) names.push_back(setup.name);
  working_devices_ = names.size();
  metrics_ = std::make_unique<Metrics>(kOps, names);
  SW_ASSIGN_OR_RETURN(pool_, DevicePool::Create(std::move(opened.devices), opened.host_call_bytes,
                                                config_.executor, *this));
  watchdog_ = std::make_unique<Watchdog>(*pool_, config_.watchdog);
  caches_ = std::make_unique<kv::CacheStore>(*pool_, config_.kv_limits);
  ExportPool(*metrics_, *pool_, writes_);
  ExportCaches(*metrics_, *pool_, *caches_);
  return absl::OkStatus();
}

absl::Status Server::OpenModelStore() {
  std::unique_ptr<storage::DataFolder> folder;
  if (!config_.data_dir.empty()) {
    SW_ASSIGN_OR_RETURN(folder, storage::DataFolder::Open(config_.data_dir));
  }
  models_ = std::make_unique<embedding::ModelStore>(
      *pool_, config_.host_table_bytes.value_or(UsableHostMemory() / 2), std::move(folder),
      config_.model_limits);
  ExportMemory(*metrics_, "host", "tables", models_->host_budget());
  metrics_->AddGauge("sidewarp_kept_ids_bytes", "Call memory that holds ids for later updates.", {},
                     [this] { return kept_ids_.bytes(); });
  return models_->folder() == nullptr ? absl::OkStatus() : embedding::RecoverModels(*models_);
}

absl::Status Server::LoadModels() {
  absl::flat_hash_set<std::string> names;
  for (const auto& [name, path] : config_.models) {
    if (!names.insert(name).second) return Invalid("the name ", Quoted(name), " is given twice");
    // Or each restart would undo the writes and loads that have been acknowledged since.
    if (models_->FindVersions(name).ok()) {
      LOG(INFO) << "model " << Quoted(name) << " is in --data-dir, so " << path << " is not read";
      continue;
    }
    SW_ASSIGN_OR_RETURN(const auto model, embedding::ReadModel(name, path, *models_));
    SW_RETURN_IF_ERROR(models_->Publish(model, /*keep_previous=*/false).status());
    LOG(INFO) << "model " << Quoted(name) << ": " << model->tables.size() << " table(s), "
              << BytesText(model->device_bytes) << ", on " << model->member->name();
  }
  return absl::OkStatus();
}

absl::Status Server::OpenTransports() {
  if (config_.calls_per_second > 0) rate_.emplace(config_.calls_per_second);
  services_ = std::make_unique<Services>(*pool_, *models_, writes_, kept_ids_, *caches_, buffers_,
                                         *metrics_, tokens_.get(), config_.limits,
                                         rate_ ? &*rate_ : nullptr);
  // The lane comes first, so that a client that finds gRPC up does not settle for it.
  SW_ASSIGN_OR_RETURN(lanes_, LaneServer::Start(LaneOptionsOf(config_), *services_));
  metrics_->AddGauge("sidewarp_lanes", "Open lanes.", {}, [this] { return lanes_->lanes(); });
  metrics_->AddGauge("sidewarp_lane_bytes", "Memory shared with lane clients.", {},
                     [this] { return lanes_->bytes(); });
  GrpcOptions grpc_options = config_.grpc;
  grpc_options.other_services.push_back(oip::InferenceService(
      {.live = [this] { return IsAlive(); }, .ready = [this] { return IsReady(); }}));
  SW_ASSIGN_OR_RETURN(grpc_, GrpcServer::Start(grpc_options, config_.security, *services_));
  return absl::OkStatus();
}

std::string Server::Addresses() const {
  return absl::StrCat("listen=", absl::StrJoin(grpc_->addresses(), ","),
                      " metrics=", http_ ? http_->address() : "off");
}

void Server::OnLaunch(std::string_view device, std::span<const std::unique_ptr<Job>> batch) {
  metrics_->RecordLaunch(device, batch);
}

void Server::OnFailure(std::string_view device, const absl::Status& why) {
  LOG(ERROR) << "device " << device << " has failed and takes no more calls: " << why.message();
  if (--working_devices_ == 0) on_last_device_failed_();
}

}  // namespace sidewarp::server
