#include "server/embedding/model_memory.h"

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "kernels/key_map.h"
#include "server/base/errors.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::server::embedding {
namespace {

// Launches wait while the driver pins, so it gets a little at a time.
constexpr size_t kPinnedAtOnce = size_t{32} << 20;
constexpr std::byte kFloat8One{0x38};

// Even an empty table has an address of its own.
size_t Footprint(size_t bytes) { return Arena::RoundUp(std::max<size_t>(bytes, 1)); }

size_t RowsFootprint(const Table& table) {
  return Footprint(table.view.row_count * table.view.row_bytes());
}
size_t SlotsFootprint(const Table& table) {
  return table.spec.keyed ? Footprint(kernels::KeyMap::BytesFor(table.view.row_count)) : 0;
}
size_t MomentsFootprint(const Table& table) {
  return Footprint(table.view.row_count * sizeof(float));
}

size_t OnesFootprint(const Model& model) {
  size_t bytes = 0;
  for (const Table& table : model.tables) {
    if (table.spec.keyed) bytes = std::max(bytes, Footprint(table.view.row_count));
  }
  return bytes;
}

bool WantsCache(const Model& model, const Table& table) {
  return table.spec.cache_rows.value_or(0) > 0 && !model.member->info().is_host;
}

struct Needs {
  size_t host = 0;
  size_t device = 0;
  size_t caches = 0;  // On the device too.
};

Needs NeedsOf(const Model& model) {
  Needs needs = {.device = OnesFootprint(model)};
  // No budget has so much, and sums that stop here cannot overflow.
  const auto add = [](size_t& sum, size_t bytes) { sum = std::min(sum + bytes, size_t{1} << 60); };
  for (const Table& table : model.tables) {
    add(table.spec.in_host_memory ? needs.host : needs.device, RowsFootprint(table));
    add(needs.device, SlotsFootprint(table));
    if (table.spec.has_moments) add(needs.device, MomentsFootprint(table));
    if (WantsCache(model, table)) {
      add(needs.caches, kernels::RowCache::BytesFor(table.view, *table.spec.cache_rows));
    }
  }
  return needs;
}

absl::Status TakeShares(const Needs& needs, Model& model, ModelStore& store) {
  const size_t device_bytes = needs.device + needs.caches;
  std::array wanted = {std::pair(model.member->table_budget.get(), device_bytes),
                       std::pair(&store.host_budget(), needs.host)};
  // One that cannot be had comes first, so that no version yields its memory in vain.
  if (store.RoomIn(store.host_budget()) < needs.host) std::ranges::reverse(wanted);
  for (const auto& [budget, bytes] : wanted) {
    SW_ASSIGN_OR_RETURN(model.shares.emplace_back(), store.TakeMemory(*budget, bytes));
  }
  model.device_bytes = device_bytes;
  model.host_bytes = needs.host;
  return absl::OkStatus();
}

std::span<std::byte> Carve(std::byte*& next, size_t bytes) {
  return {std::exchange(next, next + bytes), bytes};
}

absl::Status ClearKeys(Table& table, std::span<std::byte> memory, Staging& staging) {
  static_assert(kernels::kNoRow == -1);
  std::random_device entropy;
  table.view.keys = {
      .slots = reinterpret_cast<const kernels::KeySlot*>(memory.data()),
      .slot_count = kernels::KeyMap::BytesFor(table.view.row_count) / sizeof(kernels::KeySlot),
      .seed = std::uniform_int_distribution<uint64_t>()(entropy)};
  return staging.Fill(memory, std::byte{0xFF});
}

absl::Status ClearMoments(Table& table, std::span<std::byte> memory, Staging& staging) {
  SW_RETURN_IF_ERROR(staging.Fill(memory, std::byte{0}));
  table.moments = reinterpret_cast<float*>(memory.data());
  return absl::OkStatus();
}

}  // namespace

absl::Status AllocateTables(Model& model, ModelStore& store, Staging& staging) {
  for (Table& table : model.tables) {
    const TableSpec& spec = table.spec;
    table.view = {.row_count = spec.keyed ? spec.capacity : spec.rows,
                  .dim = static_cast<int32_t>(spec.dim),
                  .format = *spec.format,
                  .in_host_memory = spec.in_host_memory};
  }
  const Needs needs = NeedsOf(model);
  SW_RETURN_IF_ERROR(TakeShares(needs, model, store));
  kernels::Device& device = *model.member->device;
  SW_ASSIGN_OR_RETURN(model.host_memory, kernels::MapHostMemory(needs.host));
  SW_ASSIGN_OR_RETURN(model.memory.emplace_back(), device.Allocate(Footprint(needs.device)));

  std::byte* next_on_host = model.host_memory.data();
  std::byte* next = model.memory.back().data();
  model.ones = next;
  SW_RETURN_IF_ERROR(staging.Fill(Carve(next, OnesFootprint(model)), kFloat8One));
  for (Table& table : model.tables) {
    table.view.rows =
        Carve(table.spec.in_host_memory ? next_on_host : next, RowsFootprint(table)).data();
    if (table.spec.keyed) {
      SW_RETURN_IF_ERROR(ClearKeys(table, Carve(next, SlotsFootprint(table)), staging));
    }
    if (table.spec.has_moments) {
      SW_RETURN_IF_ERROR(ClearMoments(table, Carve(next, MomentsFootprint(table)), staging));
    }
    if (WantsCache(model, table)) {
      SW_ASSIGN_OR_RETURN(table.cache,
                          kernels::RowCache::Create(device, table.view, *table.spec.cache_rows));
      table.view.cache = table.cache.get();
    }
  }
  return absl::OkStatus();
}

absl::Status PinHostRows(Model& model) {
  const kernels::Allocation& rows = model.host_memory;
  for (size_t done = 0; done < rows.size(); done += kPinnedAtOnce) {
    SW_ASSIGN_OR_RETURN(model.registrations.emplace_back(),
                        model.member->device->RegisterHostMemory(
                            rows.data() + done, std::min(kPinnedAtOnce, rows.size() - done)));
  }
  return absl::OkStatus();
}

absl::Status EnsureMoments(Model& model, Table& table, ModelStore& store) {
  if (table.moments != nullptr) return absl::OkStatus();
  const size_t bytes = MomentsFootprint(table);
  absl::StatusOr<Budget::Share> share = store.TakeMemory(*model.member->table_budget, bytes);
  SW_RETURN_IF_ERROR(InContext(
      absl::StrCat("making the moments of table ", Quoted(table.spec.name)), share.status()));
  SW_ASSIGN_OR_RETURN(kernels::Allocation memory, model.member->device->Allocate(bytes));
  SW_ASSIGN_OR_RETURN(Staging staging, Staging::Create(*model.member->device));
  SW_RETURN_IF_ERROR(ClearMoments(table, {memory.data(), bytes}, staging));
  model.shares.push_back(*std::move(share));
  model.memory.push_back(std::move(memory));
  model.device_bytes += bytes;
  return absl::OkStatus();
}

}  // namespace sidewarp::server::embedding
