// The stand-in's calls about kernels. One must be both in the code object that was loaded and in
// the emulator, and the two must agree.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <iostream>
#include <map>
#include <memory>
#include <string>

#include "tests/kernels/amd/emulator/registry.h"
#include "tests/kernels/amd/stand_in/code_object.h"
#include "tests/kernels/amd/stand_in/faults.h"
#include "tests/kernels/amd/stand_in/machine.h"

namespace sidewarp::kernels::hip::abi {

using testing::stand_in::Machine;
using testing::stand_in::Range;
using testing::stand_in::TheMachine;

struct Function {
  int device;
  testing::stand_in::KernelDescriptor compiled;
  const testing::amd::EmulatedKernel* emulated;
};

struct Module {
  std::map<std::string, Function> functions;
};

namespace {

struct alignas(16) ArgumentBuffer {
  std::byte bytes[4096];
};

// Answers from the ranges that a launch has met so far, where it can.
class Reach {
 public:
  Reach(int device, const ArgumentBuffer& argument)
      : device_(device), met_({{reinterpret_cast<uintptr_t>(&argument), sizeof argument}}) {}

  bool operator()(const void* data, size_t bytes) {
    const auto holds = [=](const Range& range) { return range.Holds(data, bytes); };
    if (std::any_of(met_.rbegin(), met_.rend(), holds)) return true;
    const auto range = TheMachine().memory.Find(data);
    if (!range || (range->device != device_ && range->device != Range::kHost)) return false;
    met_.push_back(*range);
    return holds(*range);
  }

 private:
  int device_;
  std::vector<Range> met_;
};

void Execute(const Function& function, int blocks, const ArgumentBuffer& argument) {
  testing::stand_in::Gpu& gpu = TheMachine().gpus[function.device];
  testing::stand_in::WaitOutFault("hang", function.device);
  if (testing::stand_in::HasFault("fail", function.device)) gpu.failed = true;
  if (gpu.failed) return;
  const absl::Status status = testing::amd::Run(
      *function.emulated, blocks, &argument, /*probe=*/nullptr, Reach(function.device, argument));
  if (status.ok()) return;
  std::cerr << "The emulated GPU has failed: " << status.message() << '\n';
  gpu.failed = true;
}

bool IsKey(void* entry, LaunchKey key) { return std::bit_cast<LaunchKey>(entry) == key; }

}  // namespace

Error hipModuleLoadData(Module** module, const void* image) {
  const auto code = testing::stand_in::ReadCodeObject(image);
  if (!code) return Error::kInvalidImage;
  const int device = Machine::current;
  if (code->architecture != TheMachine().gpus[device].architecture) return Error::kNoBinaryForGpu;
  *module = new Module;
  for (const auto& [name, compiled] : code->kernels) {
    (*module)->functions[name] = {device, compiled, testing::amd::FindKernel(name)};
  }
  return Error::kSuccess;
}

Error hipModuleUnload(Module* module) {
  delete module;
  return Error::kSuccess;
}

Error hipModuleGetFunction(Function** function, Module* module, const char* name) {
  const auto found = module->functions.find(name);
  if (found == module->functions.end() || found->second.emulated == nullptr) {
    return Error::kNotFound;
  }
  *function = &found->second;
  return Error::kSuccess;
}

Error hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function,
                                                         int threads, size_t dynamic_lds_bytes) {
  constexpr size_t kMostThreads = 2048;
  if (threads <= 0) return Error::kInvalidValue;
  const size_t lds_bytes = std::max<size_t>(function->compiled.lds_bytes + dynamic_lds_bytes, 1);
  *blocks = static_cast<int>(std::min(kMostThreads / threads,
                                      TheMachine().gpus[function->device].lds_bytes() / lds_bytes));
  return Error::kSuccess;
}

// It knows the form that Sidewarp uses: one dimension, and the argument as one buffer.
Error hipModuleLaunchKernel(Function* function, unsigned blocks_x, unsigned blocks_y,
                            unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                            unsigned threads_z, unsigned dynamic_lds_bytes, Stream* stream,
                            void** parameters, void** extra) {
  const testing::stand_in::Gpu& gpu = TheMachine().gpus[function->device];
  const testing::amd::EmulatedKernel& emulated = *function->emulated;
  Stream& used = TheMachine().StreamOrNull(stream);
  if (used.device != function->device) return Error::kInvalidDevice;
  if (blocks_x == 0 || uint64_t{blocks_x} * threads_x > UINT32_MAX ||
      threads_x != static_cast<unsigned>(emulated.threads) ||
      std::array{blocks_y, blocks_z, threads_y, threads_z} != std::array{1U, 1U, 1U, 1U}) {
    return Error::kInvalidConfiguration;
  }
  if (size_t{function->compiled.lds_bytes} + dynamic_lds_bytes > gpu.lds_bytes()) {
    return Error::kInvalidValue;
  }
  if (parameters != nullptr || extra == nullptr || !IsKey(extra[0], LaunchKey::kPointer) ||
      !IsKey(extra[2], LaunchKey::kSize) || !IsKey(extra[4], LaunchKey::kEnd)) {
    return Error::kInvalidValue;
  }
  const size_t bytes = *static_cast<const size_t*>(extra[3]);
  if (bytes != emulated.argument_bytes || bytes != function->compiled.argument_bytes ||
      bytes > sizeof(ArgumentBuffer)) {
    return Error::kInvalidValue;
  }
  testing::stand_in::WaitOutFault("block", function->device);
  auto argument = std::make_unique<ArgumentBuffer>();
  std::memcpy(argument->bytes, extra[1], bytes);
  used.queue.Add([function = *function, blocks_x, argument = std::move(argument)] {
    Execute(function, static_cast<int>(blocks_x), *argument);
  });
  return gpu.state();
}

}  // namespace sidewarp::kernels::hip::abi
