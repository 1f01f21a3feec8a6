#include "kernels/hip/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sidewarp/status_macros.h"

namespace sidewarp::kernels::hip {
namespace {

// It is never closed, since the runtime keeps threads of its own.
absl::StatusOr<void*> OpenLibrary() {
  if (const char* path = std::getenv("SIDEWARP_HIP_LIBRARY"); path != nullptr && *path != '\0') {
    if (void* library = dlopen(path, RTLD_NOW)) return library;
    return absl::NotFoundError(absl::StrCat("SIDEWARP_HIP_LIBRARY does not load: ", dlerror()));
  }
  const char* const root = std::getenv("ROCM_PATH");
  std::string why;
  for (const std::string& folder :
       {std::string(), absl::StrCat(root ? root : "/opt/rocm", "/lib/")}) {
    for (const char* name : {"libamdhip64.so.7", "libamdhip64.so.6"}) {
      const std::string path = folder + name;
      if (void* library = dlopen(path.c_str(), RTLD_NOW)) return library;
      // One that is installed may still lack a library of its own, which only the loader can name.
      if (!folder.empty() && access(path.c_str(), F_OK) == 0) why = absl::StrCat(": ", dlerror());
    }
  }
  return absl::NotFoundError(absl::StrCat("no libamdhip64 of ROCm 6 or 7 could be loaded", why));
}

template <class Function>
absl::Status Resolve(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the HIP runtime lacks ", name, "; Sidewarp needs that of ROCm 6 or 7"));
}

absl::StatusOr<abi::Functions> ResolveAll() {
  SW_ASSIGN_OR_RETURN(void* const library, OpenLibrary());
  abi::Functions functions;
#define SW_HIP_RESOLVE(result, name, parameters) \
  SW_RETURN_IF_ERROR(Resolve(library, #name, functions.name));
  SW_HIP_FUNCTIONS(SW_HIP_RESOLVE)
#undef SW_HIP_RESOLVE
  return functions;
}

const absl::StatusOr<abi::Functions>& Loaded() {
  static const absl::NoDestructor<absl::StatusOr<abi::Functions>> functions(ResolveAll());
  return *functions;
}

}  // namespace

absl::Status LoadLibrary() { return Loaded().status(); }

const abi::Functions& Api() { return Loaded().value(); }

absl::Status ToStatus(abi::Error error, std::string_view what) {
  if (error == abi::Error::kSuccess) return absl::OkStatus();
  return {error == abi::Error::kOutOfMemory ? absl::StatusCode::kResourceExhausted
                                            : absl::StatusCode::kInternal,
          absl::StrCat(what, ": ", Api().hipGetErrorString(error))};
}

}  // namespace sidewarp::kernels::hip
