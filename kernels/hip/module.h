// Compiled kernels, loaded on one GPU.
#ifndef SIDEWARP_KERNELS_HIP_MODULE_H_
#define SIDEWARP_KERNELS_HIP_MODULE_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernels/hip/code_objects.h"
#include "kernels/hip/gpu.h"
#include "kernels/hip/launcher.h"
#include "sidewarp/mutex.h"

namespace sidewarp::kernels::hip {

// Thread-safe.
class Module final : public Launcher {
 public:
  // Loads the image for the GPU's architecture.
  static absl::StatusOr<std::unique_ptr<Module>> Load(const Gpu& gpu, const CodeObjects& code);

  Module(const Gpu& gpu, abi::Module* module) : gpu_(gpu), module_(module) {}
  ~Module() override;

  absl::Status Launch(std::string_view kernel, int blocks, int threads,
                      std::span<const std::byte> argument, Stream& stream) override;

  // How many blocks of `kernel` the whole GPU runs at once.
  absl::StatusOr<int> ResidentBlocks(std::string_view kernel, int threads);

 private:
  // Also makes the GPU current.
  absl::StatusOr<abi::Function*> Find(std::string_view kernel);

  const Gpu gpu_;
  abi::Module* const module_;
  Mutex mutex_;
  absl::flat_hash_map<std::string, abi::Function*> functions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace sidewarp::kernels::hip

#endif  // SIDEWARP_KERNELS_HIP_MODULE_H_
