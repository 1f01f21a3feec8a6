#include "client/cli/top_page.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/model_text.h"
#include "client/cli/text_table.h"

namespace sidewarp::cli {
namespace {

using Readings = std::vector<Reading>;

std::string WholeText(std::optional<double> count) {
  return count ? absl::StrFormat("%.0f", *count) : "-";
}

std::string ShareText(std::optional<double> share) {
  return share ? absl::StrFormat("%.0f%%", 100 * *share) : "-";
}

std::string BarText(double share) {
  constexpr int kWidth = 20;
  const auto filled = static_cast<size_t>(std::ceil(kWidth * std::clamp(share, 0.0, 1.0)));
  return absl::StrFormat("[%-*s]", kWidth, std::string(filled, '#'));
}

std::string UptimeText(const Scrape& metrics, absl::Time now) {
  const std::optional<double> start = metrics.Sum("sidewarp_start_time_seconds");
  if (!start) return "-";
  const absl::Duration up =
      std::max(now - absl::UnixEpoch() - absl::Seconds(*start), absl::ZeroDuration());
  return absl::FormatDuration(absl::Trunc(up, absl::Seconds(up < absl::Hours(1) ? 1 : 60)));
}

// Tells a device or a model from those of the other servers, if there are any.
std::string OnServer(const Readings& servers, const Reading& server, const std::string& name) {
  return servers.size() == 1 ? name : absl::StrCat(&server - servers.data(), "/", name);
}

TextTable ServerTable(const Readings& servers, absl::Time now) {
  TextTable table({"SERVER", "UP", "CALLS/S", "ERRORS/S", "P99", "LANES", "CACHES", "VERSION"}, 1);
  for (const Reading& server : servers) {
    table.AddRow({OnServer(servers, server, server.address),
                  server.failure.ok() ? UptimeText(server.metrics, now) : "DOWN",
                  CountText(server.rates.Sum("sidewarp_requests_total")),
                  CountText(server.rates.Sum("sidewarp_errors_total")),
                  TimeText(server.rates.Quantile(0.99, "sidewarp_request_seconds", {})),
                  WholeText(server.metrics.Sum("sidewarp_lanes")),
                  WholeText(server.metrics.Sum("sidewarp_kv_caches")),
                  server.failure.ok() ? server.status.version : "-"});
  }
  return table;
}

// An op keeps its row once it has been called, so that the page does not jump.
TextTable OpTable(const Scrape& totals, const Scrape& rates) {
  TextTable table(
      {"OP", "CALLS/S", "P50", "P99", "BATCH", "QUEUE", "KERNEL", "COPY", "IN B/S", "OUT B/S"}, 1);
  for (const std::string& op : totals.ValuesOf("op", "sidewarp_requests_total")) {
    const Scrape::Labels its = {{"op", op}};
    table.AddRow({op, CountText(rates.Sum("sidewarp_requests_total", its)),
                  TimeText(rates.Quantile(0.5, "sidewarp_request_seconds", its)),
                  TimeText(rates.Quantile(0.99, "sidewarp_request_seconds", its)),
                  CountText(rates.Mean("sidewarp_launch_requests", its)),
                  TimeText(rates.Mean("sidewarp_queue_seconds", its)),
                  TimeText(rates.Mean("sidewarp_kernel_seconds", its)),
                  TimeText(rates.Mean("sidewarp_copy_seconds", its)),
                  CountText(rates.Sum("sidewarp_input_bytes_total", its)),
                  CountText(rates.Sum("sidewarp_output_bytes_total", its))});
  }
  return table;
}

TextTable ErrorTable(const Scrape& totals, const Scrape& rates) {
  const std::string errors = "sidewarp_errors_total";
  TextTable table({"ERROR", "OP", "CALLS/S", "TOTAL"}, 2);
  for (const std::string& code : rates.ValuesOf("code", errors)) {
    for (const std::string& op : rates.ValuesOf("op", errors, {{"code", code}})) {
      const Scrape::Labels its = {{"code", code}, {"op", op}};
      table.AddRow(
          {code, op, CountText(rates.Sum(errors, its)), WholeText(totals.Sum(errors, its))});
    }
  }
  return table;
}

TextTable DeviceTable(const Readings& servers) {
  TextTable table({"DEVICE", "BACKEND", "BUSY", "QUEUED", "LAUNCHES/S", "FLOP/S", "B/S"}, 2);
  for (const Reading& server : servers) {
    for (const DeviceStatus& device : server.status.devices) {
      const auto rate = [&](const std::string& name) {
        return server.rates.Sum(name, {{"device", device.name}});
      };
      table.AddRow(
          {OnServer(servers, server, device.name), device.backend,
           ShareText(rate("sidewarp_kernel_seconds_sum")), absl::StrCat(device.queued_requests),
           CountText(rate("sidewarp_launches_total")), CountText(rate("sidewarp_flops_total")),
           CountText(rate("sidewarp_kernel_bytes_total"))});
    }
  }
  return table;
}

TextTable MemoryTable(const Readings& servers) {
  const std::string limits = "sidewarp_memory_limit_bytes";
  TextTable table({"MEMORY", "USED", "LIMIT", "FULL", ""}, 1);
  for (const Reading& server : servers) {
    const auto add = [&](const std::string& name, int64_t used, int64_t limit) {
      if (limit == 0) return;
      const double share = static_cast<double>(used) / static_cast<double>(limit);
      table.AddRow({OnServer(servers, server, name), ByteText(used), ByteText(limit),
                    ShareText(share), BarText(share)});
    };
    const Scrape& metrics = server.metrics;
    for (const std::string& device : metrics.ValuesOf("device", limits)) {
      for (const std::string& use : metrics.ValuesOf("use", limits, {{"device", device}})) {
        const auto bytes = [&](const std::string& name) {
          return std::llround(metrics.Sum(name, {{"device", device}, {"use", use}}).value_or(0));
        };
        add(absl::StrCat(device, " ", use), bytes("sidewarp_memory_bytes"), bytes(limits));
      }
    }
    for (const DeviceStatus& device : server.status.devices) {
      add(device.name + " KV pages", device.kv_pages_used * device.kv_page_bytes,
          (device.kv_pages_used + device.kv_pages_free) * device.kv_page_bytes);
    }
  }
  return table;
}

TextTable ModelTable(const Readings& servers) {
  TextTable table({"MODEL", "DEVICE", "SIZE", "ON HOST", "WRITES", "VERSION"}, 2);
  for (const Reading& server : servers) {
    for (const ModelStatus& model : server.status.models) {
      table.AddRow({OnServer(servers, server, model.name), model.device, ByteText(model.size_bytes),
                    ByteText(model.host_bytes), absl::StrCat(model.writes),
                    absl::StrCat(model.version)});
    }
  }
  return table;
}

void AddFailures(const Readings& servers, std::vector<PageLine>& lines) {
  for (const Reading& server : servers) {
    const auto add = [&](const std::string& name, std::string_view why) {
      if (why.empty()) return;
      lines.push_back({absl::StrCat("! ", OnServer(servers, server, name), ": ", why)});
    };
    add(absl::StatusCodeToString(server.failure.code()), server.failure.message());
    for (const DeviceStatus& device : server.status.devices) add(device.name, device.failure);
    for (const ModelStatus& model : server.status.models) add(model.name, model.failure);
  }
}

}  // namespace

std::vector<PageLine> TopPage(const Readings& servers, absl::Time now, size_t width) {
  Scrape totals;
  Scrape rates;
  for (const Reading& server : servers) {
    totals.Add(server.metrics, 1);
    rates.Add(server.rates, 1);
  }
  std::vector<PageLine> lines = {
      {absl::FormatTime("sidewarp top  %Y-%m-%d %H:%M:%S", now, absl::LocalTimeZone())}};
  AddFailures(servers, lines);
  for (const TextTable& table :
       {ServerTable(servers, now), OpTable(totals, rates), DeviceTable(servers),
        MemoryTable(servers), ErrorTable(totals, rates), ModelTable(servers)}) {
    if (table.empty()) continue;
    lines.emplace_back();
    const size_t headings = lines.size();
    for (std::string& text : table.Lines(width)) lines.push_back({std::move(text)});
    lines[headings].highlighted = true;
  }
  // Names come from other clients, so they must not reach the terminal as control characters.
  for (PageLine& line : lines) {
    std::ranges::replace_if(line.text, [](char c) { return !absl::ascii_isprint(c); }, '?');
  }
  return lines;
}

}  // namespace sidewarp::cli
