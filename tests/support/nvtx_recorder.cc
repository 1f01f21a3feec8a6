// Attaches to a program as a profiler does, by NVTX_INJECTION64_PATH, and logs its ranges to
// stderr.
#define NVTX_NO_IMPL

#include <pthread.h>

#include <cstdio>

#include "nvtx3/nvToolsExt.h"

namespace {

nvtxDomainHandle_t CreateDomain(const char* name) {
  static char domain;
  std::fprintf(stderr, "nvtx domain %s\n", name);
  return reinterpret_cast<nvtxDomainHandle_t>(&domain);
}

int Push(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* event) {
  std::fprintf(stderr, "nvtx %lu push %s\n", pthread_self(), event->message.ascii);
  return 0;
}

int Pop(nvtxDomainHandle_t /*domain*/) {
  std::fprintf(stderr, "nvtx %lu pop\n", pthread_self());
  return 0;
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exports) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(exports(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(CreateDomain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(Push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(Pop);
  return 1;
}
