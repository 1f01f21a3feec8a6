#include "client/cli/model_text.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

namespace sidewarp::cli {
namespace {

// Names come from other clients, so they must not reach the terminal as control characters.
void PrintTable(const TableSpec& table, const std::optional<Shard>& shard) {
  const std::optional<RowFormat> format = FormatOf(table);
  absl::PrintF("    %s  %d x %d %s", absl::Utf8SafeCHexEscape(table.name), table.rows, table.dim,
               format ? NameOf(*format) : "of an unknown format");
  if (table.keyed) absl::PrintF(", keyed with room for %d", table.capacity);
  if (table.in_host_memory) {
    absl::PrintF(", in host memory with a cache of %d", table.cache_rows.value_or(0));
  }
  if (shard) {
    const auto place = std::ranges::find(shard->tables, table.name, &ShardedTable::name);
    const bool whole = place != shard->tables.end() && place->shard;
    absl::PrintF(", %s", whole ? absl::StrFormat("on shard %d", *place->shard) : "split by rows");
  }
  absl::PrintF("%s\n", table.has_moments ? ", with moments" : "");
}

void PrintHeadline(const ModelStatus& model) {
  absl::PrintF("  %s  version %d", absl::Utf8SafeCHexEscape(model.name), model.version);
  if (model.failure.empty()) absl::PrintF(", %s on %s", ByteText(model.size_bytes), model.device);
  if (model.host_bytes > 0) absl::PrintF(" and %s on the host", ByteText(model.host_bytes));
  if (model.shard) absl::PrintF(", in %d shards", model.shard->count);
  if (model.writes > 0) absl::PrintF(", %d write(s)", model.writes);
  if (model.previous_version > 0) absl::PrintF(", can roll back to %d", model.previous_version);
  absl::PrintF("\n");
  if (!model.failure.empty()) absl::PrintF("    FAILED: %s\n", model.failure);
}

}  // namespace

std::string ByteText(int64_t bytes) {
  if (bytes < 1000) return absl::StrFormat("%d B", bytes);
  auto value = static_cast<double>(bytes) / 1000;
  std::string_view units = "kMGTP";
  for (; value >= 1000 && units.size() > 1; units.remove_prefix(1)) value /= 1000;
  return absl::StrFormat("%.1f %cB", value, units.front());
}

void PrintModels(std::span<const ModelStatus> models, bool with_tables) {
  if (models.empty()) absl::PrintF("  None. `sidewarp load MODEL FILE` loads one.\n");
  for (const ModelStatus& model : models) {
    PrintHeadline(model);
    if (!with_tables) continue;
    for (const TableSpec& table : model.tables) PrintTable(table, model.shard);
  }
}

ProgressBar::~ProgressBar() {
  if (next_ != start_) absl::FPrintF(stderr, "\r\x1b[K");
}

void ProgressBar::Show(size_t done_bytes, size_t total_bytes) {
  constexpr size_t kWidth = 30;
  const Clock::time_point now = Clock::now();
  if ((now < next_ && done_bytes < total_bytes) || isatty(STDERR_FILENO) == 0) return;
  next_ = now + std::chrono::milliseconds(100);
  const double rate =
      static_cast<double>(done_bytes) / std::chrono::duration<double>(now - start_).count();
  absl::FPrintF(stderr, "\r[%-*s] %3d%% of %s, %s/s\x1b[K", kWidth,
                std::string(kWidth * done_bytes / total_bytes, '#'), 100 * done_bytes / total_bytes,
                ByteText(static_cast<int64_t>(total_bytes)), ByteText(static_cast<int64_t>(rate)));
}

}  // namespace sidewarp::cli
