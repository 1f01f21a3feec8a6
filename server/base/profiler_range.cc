#include "server/base/profiler_range.h"

#include <string>

#include "nvtx3/nvToolsExt.h"

namespace sidewarp::server {
namespace {

// Null unless a profiler is attached. A static, since NVTX's own first call is not free of races.
nvtxDomainHandle_t Domain() {
  static nvtxDomainRegistration* const kDomain = nvtxDomainCreateA("sidewarp");
  return kDomain;
}

}  // namespace

ProfilerRange::ProfilerRange(std::string_view name) {
  if (Domain() == nullptr) return;
  const std::string text(name);
  const nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                       .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                       .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                       .message = {.ascii = text.c_str()}};
  nvtxDomainRangePushEx(Domain(), &event);
}

ProfilerRange::~ProfilerRange() {
  if (Domain() != nullptr) nvtxDomainRangePop(Domain());
}

}  // namespace sidewarp::server
