#include "kernels/hip/module.h"

#include <bit>

#include "absl/strings/str_cat.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {

absl::StatusOr<std::unique_ptr<Module>> Module::Load(const Gpu& gpu, const CodeObjects& code) {
  SW_RETURN_IF_ERROR(gpu.MakeCurrent());
  abi::Module* module = nullptr;
  SW_RETURN_IF_ERROR(
      ToStatus(Api().hipModuleLoadData(&module, code[gpu.architecture]),
               absl::StrCat("loading the kernels for ", kArchitectures[gpu.architecture].name)));
  return std::make_unique<Module>(gpu, module);
}

Module::~Module() {
  if (gpu_.MakeCurrent().ok()) Api().hipModuleUnload(module_);
}

absl::StatusOr<abi::Function*> Module::Find(std::string_view kernel) {
  SW_RETURN_IF_ERROR(gpu_.MakeCurrent());
  const MutexLock lock(mutex_);
  if (const auto known = functions_.find(kernel); known != functions_.end()) return known->second;
  const std::string name(kernel);
  abi::Function* function = nullptr;
  SW_RETURN_IF_ERROR(ToStatus(Api().hipModuleGetFunction(&function, module_, name.c_str()),
                              absl::StrCat("finding the kernel ", name)));
  return functions_[name] = function;
}

absl::Status Module::Launch(std::string_view kernel, int blocks, int threads,
                            std::span<const std::byte> argument, Stream& stream) {
  SW_ASSIGN_OR_RETURN(abi::Function* const function, Find(kernel));
  size_t bytes = argument.size();
  void* extra[] = {std::bit_cast<void*>(abi::LaunchKey::kPointer),
                   const_cast<std::byte*>(argument.data()),
                   std::bit_cast<void*>(abi::LaunchKey::kSize), &bytes,
                   std::bit_cast<void*>(abi::LaunchKey::kEnd)};
  return ToStatus(Api().hipModuleLaunchKernel(function, blocks, 1, 1, threads, 1, 1,
                                              /*dynamic_lds_bytes=*/0, Native(stream),
                                              /*parameters=*/nullptr, extra),
                  kernel);
}

absl::StatusOr<int> Module::ResidentBlocks(std::string_view kernel, int threads) {
  SW_ASSIGN_OR_RETURN(abi::Function* const function, Find(kernel));
  int blocks = 0;
  SW_RETURN_IF_ERROR(ToStatus(
      Api().hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, threads, 0),
      absl::StrCat("asking for the occupancy of ", kernel)));
  return blocks * gpu_.compute_units;
}

}  // namespace sidewarp::kernels::hip
