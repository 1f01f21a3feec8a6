#include <cstring>

#include "kernels/cpu/update/update.h"

namespace sidewarp::kernels::cpu {
namespace {

void FindKeys(const RowsProblem& problem) {
  for (int64_t i = 0; i < problem.count; ++i) {
    problem.rows[i] = FindKey(problem.table.keys, problem.keys[i]).row;
  }
}

void ListKeys(const RowsProblem& problem) {
  const KeyMapView& map = problem.table.keys;
  for (const KeySlot& slot : std::span(map.slots, map.slot_count)) {
    if (slot.row != kNoRow && slot.row < problem.count) problem.keys[slot.row] = slot.key;
  }
}

void WriteRows(const RowsProblem& problem) {
  const TableView& table = problem.table;
  auto* const rows = static_cast<std::byte*>(const_cast<void*>(table.rows));
  const int64_t size = table.row_bytes();
  for (int64_t i = 0; i < problem.count; ++i) {
    const int64_t row = problem.rows[i];
    if (row == kNoRow) continue;
    if (problem.data != nullptr) {
      std::memcpy(rows + row * size, static_cast<const std::byte*>(problem.data) + i * size, size);
    }
    if (problem.moments != nullptr) problem.table_moments[row] = problem.moments[i];
    if (problem.keys == nullptr) continue;
    if (const KeyPlace place = FindKey(table.keys, problem.keys[i]); place.row == kNoRow) {
      const_cast<KeySlot&>(table.keys.slots[place.slot]) = {problem.keys[i], row};
    }
  }
}

class CpuRows final : public RowsKernel {
 public:
  absl::Status Check(const RowsProblem&) const override { return absl::OkStatus(); }
  uint32_t ClassOf(const RowsProblem&) const override { return 0; }
  size_t PlanBytes(const RowsProblem&) const override { return 0; }

  absl::Status Launch(std::span<const RowsProblem* const> problems, const PlanMemory&,
                      Stream&) override {
    for (const RowsProblem* problem : problems) {
      if (problem->action == RowsAction::kFindKeys) FindKeys(*problem);
      if (problem->action == RowsAction::kListKeys) ListKeys(*problem);
      if (problem->action == RowsAction::kWrite) WriteRows(*problem);
    }
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<RowsKernel> MakeRows() { return std::make_unique<CpuRows>(); }

}  // namespace sidewarp::kernels::cpu
