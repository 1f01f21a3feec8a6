// Shows TSan the locks of the prebuilt gRPC and protobuf, by standing in front of abseil's Mutex.
#include "absl/base/config.h"

#ifdef ABSL_HAVE_THREAD_SANITIZER

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <cstdlib>

#include "absl/synchronization/mutex.h"

#define SW_QUOTE(words) #words
#define SW_TEXT_OF(macro) SW_QUOTE(macro)
// The library's own function, given the end of its mangled name.
#define SW_REAL(type, name)                                                                \
  [] {                                                                                     \
    static void* const kFound =                                                            \
        dlsym(RTLD_NEXT, "_ZN4absl12" SW_TEXT_OF(ABSL_OPTION_INLINE_NAMESPACE_NAME) name); \
    if (kFound == nullptr) std::abort();                                                   \
    return reinterpret_cast<type>(kFound);                                                 \
  }()

namespace absl {

void Mutex::lock() {
  SW_REAL(void (*)(Mutex*), "5Mutex4lockEv")(this);
  __tsan_acquire(this);
}

bool Mutex::try_lock() {
  const bool locked = SW_REAL(bool (*)(Mutex*), "5Mutex8try_lockEv")(this);
  if (locked) __tsan_acquire(this);
  return locked;
}

void Mutex::unlock() {
  __tsan_release(this);
  SW_REAL(void (*)(Mutex*), "5Mutex6unlockEv")(this);
}

void Mutex::lock_shared() {
  SW_REAL(void (*)(Mutex*), "5Mutex11lock_sharedEv")(this);
  __tsan_acquire(this);
}

void Mutex::unlock_shared() {
  __tsan_release(this);
  SW_REAL(void (*)(Mutex*), "5Mutex13unlock_sharedEv")(this);
}

bool CondVar::WaitCommon(Mutex* mutex, synchronization_internal::KernelTimeout t) {
  __tsan_release(mutex);
  const bool timed_out =
      SW_REAL(bool (*)(CondVar*, Mutex*, decltype(t)),
              "7CondVar10WaitCommonEPNS0_5MutexENS0_24synchronization_internal13KernelTimeoutE")(
          this, mutex, t);
  __tsan_acquire(mutex);
  return timed_out;
}

// Under TSan the header calls this, which the library has only inline.
void Mutex::Dtor() { __tsan_mutex_destroy(this, __tsan_mutex_not_static); }

}  // namespace absl

#endif  // ABSL_HAVE_THREAD_SANITIZER
