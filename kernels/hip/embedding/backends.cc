#include "kernels/hip/embedding/backends.h"

#include <span>
#include <utility>

#include "kernels/hip/module.h"
#include "kernels/wave/lookup/planner.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {

extern const CodeObjects lookup_code;
extern const CodeObjects update_code;

namespace {

namespace lookup = wave::lookup;
namespace update = wave::update;

// By update::Stage.
constexpr std::string_view kStages[] = {"ListTerms", "DivideMeans", "CountDigits",
                                        "SumCounts", "MoveTerms",   "ShortHalfRuns",
                                        "ShortRuns", "LongRuns",    "Report"};

template <class Arguments>
std::span<const std::byte> BytesOf(const Arguments& arguments) {
  return std::as_bytes(std::span(&arguments, 1));
}

}  // namespace

absl::StatusOr<std::unique_ptr<LookupKernel>> MakeLookup(const Gpu& gpu) {
  SW_ASSIGN_OR_RETURN(const std::shared_ptr<Module> module, Module::Load(gpu, lookup_code));
  const auto defaults = std::make_unique<lookup::Counters>();
  SW_ASSIGN_OR_RETURN(Allocation counters, gpu.AllocateFilled(sizeof *defaults, defaults.get()));
  lookup::Backend backend = {.wave_size = kWaveLanes,
                             .counters = reinterpret_cast<lookup::Counters*>(counters.data())};
  SW_ASSIGN_OR_RETURN(backend.resident_blocks,
                      module->ResidentBlocks("PoolBags", lookup::kThreads));
  backend.launch = [module, owned = std::move(counters)](int /*variant*/,
                                                         const lookup::Arguments& arguments,
                                                         int blocks, Stream& stream) {
    return module->Launch("PoolBags", blocks, lookup::kThreads, BytesOf(arguments), stream);
  };
  backend.upkeep = [module](const lookup::UpkeepArguments& arguments, int blocks, Stream& stream) {
    return module->Launch("KeepCaches", blocks, lookup::kThreads, BytesOf(arguments), stream);
  };
  return lookup::MakeKernel(std::move(backend));
}

absl::StatusOr<update::Backend> MakeUpdateBackend(const Gpu& gpu) {
  SW_ASSIGN_OR_RETURN(const std::shared_ptr<Module> module, Module::Load(gpu, update_code));
  update::Backend backend = {.wave_size = kWaveLanes};
  SW_ASSIGN_OR_RETURN(backend.resident_blocks,
                      module->ResidentBlocks("LongRuns", update::kThreads));
  backend.launch = [module](update::Stage stage, const update::Arguments& arguments, int blocks,
                            Stream& stream) {
    return module->Launch(kStages[static_cast<int>(stage)], blocks, update::ThreadsOf(stage),
                          BytesOf(arguments), stream);
  };
  backend.launch_rows = [module](const update::RowsArguments& arguments, Stream& stream) {
    return module->Launch("AccessRows", arguments.blocks, update::kThreads, BytesOf(arguments),
                          stream);
  };
  return backend;
}

}  // namespace sidewarp::kernels::hip
