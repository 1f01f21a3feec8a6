#include "client/cpp/lane/parcel.h"

#include <algorithm>

#include "sidewarp/status_macros.h"
#include "sidewarp/v1/call.pb.h"

namespace sidewarp::internal {
namespace {

// Empties `response` but keeps the memory of its answer, which Clear would free.
void EmptyForReuse(v1::CallResponse& response) {
  if (response.has_lookup()) {
    response.mutable_lookup()->Clear();
  } else if (response.has_attention()) {
    response.mutable_attention()->Clear();
  } else if (response.has_attend_kv_cache()) {
    response.mutable_attend_kv_cache()->Clear();
  } else {
    response.Clear();
  }
  response.mutable_unknown_fields()->Clear();
}

}  // namespace

absl::Status Parcel::Pack(Call& call, uint64_t id, Space& space, std::string& message) {
  std::optional<size_t> staged_size;
  for (Operand& operand : call.operands()) {
    const std::shared_ptr<Memory>& memory = Memory::Of(*operand.tensor);
    if (!operand.tensor->on_gpu()) {
      operand.placement =
          memory ? memory->InLane(space.lane(), operand.tensor->bytes()) : std::nullopt;
    }
    if (operand.placement) {
      used_in_place_.push_back(memory);
    } else {
      staged_size = staged_size.value_or(0) + RoundUp(operand.size, kTensorAlignment);
    }
  }

  std::byte* next = nullptr;
  if (staged_size) {
    SW_ASSIGN_OR_RETURN(Block block, space.Allocate(*staged_size, call.deadline()));
    next = staging_.emplace(std::move(block)).data();
  }
  const auto stage = [&](Operand& operand) {
    operand.placement = staging_->region().PlacementOf(next, operand.size);
    return std::exchange(next, next + RoundUp(operand.size, kTensorAlignment));
  };
  for (Operand& input : call.inputs()) {
    if (!input.placement) std::ranges::copy(input.tensor->bytes(), stage(input));
  }
  for (Operand& output : call.outputs()) {
    staged_outputs_.push_back(output.placement ? nullptr : stage(output));
  }

  thread_local v1::CallRequest request;  // Reused, so that a call allocates nothing.
  call.Encode(id, request);
  if (!request.SerializeToString(&message)) {
    return absl::InvalidArgumentError("the request is too large to serialise");
  }
  return absl::OkStatus();
}

absl::Status Parcel::Unpack(Call& call, std::span<const std::byte> answer) const {
  thread_local v1::CallResponse response;
  EmptyForReuse(response);
  if (!response.MergeFromString({reinterpret_cast<const char*>(answer.data()), answer.size()})) {
    return absl::InternalError("the server's answer does not parse");
  }
  SW_RETURN_IF_ERROR(call.Decode(response));
  for (size_t i = 0; i < staged_outputs_.size(); ++i) {
    const std::span<std::byte> destination = call.outputs()[i].destination;
    if (staged_outputs_[i] != nullptr) {
      std::copy_n(staged_outputs_[i], destination.size(), destination.data());
    }
  }
  return absl::OkStatus();
}

void Parcel::Release() {
  staging_.reset();
  used_in_place_.clear();
  staged_outputs_.clear();
}

std::string CancelMessage(uint64_t id, uint64_t id_to_cancel) {
  v1::CallRequest request;
  request.set_id(id);
  request.mutable_cancel()->set_id(id_to_cancel);
  return request.SerializeAsString();
}

}  // namespace sidewarp::internal
