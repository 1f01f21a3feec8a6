#include "kernels/hip/hip_device.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/hip/attention/attention.h"
#include "kernels/hip/embedding/backends.h"
#include "kernels/hip/module.h"
#include "kernels/hip/streams.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {

extern const CodeObjects attention_code;

namespace {

class HipDevice final : public Device {
 public:
  HipDevice(const Gpu& gpu, DeviceInfo info) : gpu_(gpu), info_(std::move(info)) {}

  // Loads the kernels, and notes the memory that they leave.
  absl::Status Start() {
    SW_ASSIGN_OR_RETURN(attention_module_, Module::Load(gpu_, attention_code));
    SW_ASSIGN_OR_RETURN(attention_scratch_, gpu_.Allocate(2 * kAttentionScratchBytes));
    const std::span<std::byte> scratch(attention_scratch_.data(), 2 * kAttentionScratchBytes);
    attention_ = MakeAttention(*attention_module_, scratch.first(kAttentionScratchBytes));
    paged_attention_ = MakePagedAttention(*attention_module_, scratch.last(kAttentionScratchBytes));
    SW_ASSIGN_OR_RETURN(lookup_, MakeLookup(gpu_));
    SW_ASSIGN_OR_RETURN(const wave::update::Backend writes, MakeUpdateBackend(gpu_));
    update_ = wave::update::MakeUpdate(writes);
    rows_ = wave::update::MakeRows(writes);
    size_t total_bytes = 0;
    return ToStatus(Api().hipMemGetInfo(&info_.free_memory_bytes, &total_bytes), "hipMemGetInfo");
  }

  const DeviceInfo& info() const override { return info_; }

  absl::StatusOr<Allocation> Allocate(size_t bytes) override { return gpu_.Allocate(bytes); }
  absl::StatusOr<Allocation> RegisterHostMemory(void* data, size_t bytes) override {
    return gpu_.RegisterHostMemory(data, bytes);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override { return MakeStream(gpu_); }
  absl::StatusOr<std::unique_ptr<Event>> CreateEvent(Event::Kind kind) override {
    return MakeEvent(gpu_, kind);
  }

  AttentionKernel& attention() override { return *attention_; }
  PagedAttentionKernel& paged_attention() override { return *paged_attention_; }
  LookupKernel& lookup() override { return *lookup_; }
  UpdateKernel& update() override { return *update_; }
  RowsKernel& rows() override { return *rows_; }

 private:
  const Gpu gpu_;
  DeviceInfo info_;
  std::unique_ptr<Module> attention_module_;
  Allocation attention_scratch_;
  std::unique_ptr<AttentionKernel> attention_;
  std::unique_ptr<PagedAttentionKernel> paged_attention_;
  std::unique_ptr<LookupKernel> lookup_;
  std::unique_ptr<UpdateKernel> update_;
  std::unique_ptr<RowsKernel> rows_;
};

}  // namespace

absl::StatusOr<int> CountDevices() {
  SW_RETURN_IF_ERROR(LoadLibrary());
  int count = 0;
  const abi::Error error = Api().hipGetDeviceCount(&count);
  if (error == abi::Error::kNoDevice)
    return absl::NotFoundError("the HIP runtime shows no AMD GPU");
  SW_RETURN_IF_ERROR(ToStatus(error, "looking for AMD GPUs"));
  return count;
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(int ordinal) {
  SW_ASSIGN_OR_RETURN(const int count, CountDevices());
  if (ordinal >= count) {
    return absl::NotFoundError(absl::StrCat("this machine shows ", count, " AMD GPU(s)"));
  }
  abi::DeviceProperties properties{};
  SW_RETURN_IF_ERROR(
      ToStatus(Api().hipGetDevicePropertiesR0600(&properties, ordinal), "hipGetDeviceProperties"));
  // The kernels are compiled for any setting of the features that follow the name.
  std::string_view name = properties.architecture;
  name = name.substr(0, name.find(':'));
  const auto architecture = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (architecture == kArchitectures.end()) {
    const auto append_name = [](std::string* list, const Architecture& a) { *list += a.name; };
    return absl::FailedPreconditionError(
        absl::StrCat(properties.name, " is a ", name, "; Sidewarp needs one of ",
                     absl::StrJoin(kArchitectures, ", ", append_name)));
  }

  const Gpu gpu = {.ordinal = ordinal,
                   .architecture = static_cast<size_t>(architecture - kArchitectures.begin()),
                   .compute_units = properties.compute_units};
  auto device = std::make_unique<HipDevice>(
      gpu, DeviceInfo{.model = properties.name,
                      .backend = "hip",
                      .reason = absl::StrCat(name, " has the MFMA of ", architecture->family),
                      .uuid = std::string(properties.uuid, sizeof properties.uuid),
                      .flops_per_second = architecture->flops_per_second * gpu.compute_units,
                      .bytes_per_second = architecture->bytes_per_second * gpu.compute_units});
  SW_RETURN_IF_ERROR(device->Start());
  return device;
}

}  // namespace sidewarp::kernels::hip
