// Faults that a test can give a GPU while the server runs, by making a file in the folder that
// SIDEWARP_STAND_IN_FAULTS names:
//
//   fail.N   GPU N's next kernel fails it for good
//   hang.N   its kernels do not finish until the file is gone
//   block.N  the call that launches one does not return until the file is gone
#ifndef SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_FAULTS_H_
#define SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_FAULTS_H_

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <thread>

#include "absl/strings/str_cat.h"

namespace sidewarp::testing::stand_in {

inline bool HasFault(std::string_view fault, int device) {
  static const char* const folder = std::getenv("SIDEWARP_STAND_IN_FAULTS");
  return folder != nullptr &&
         std::filesystem::exists(absl::StrCat(folder, "/", fault, ".", device));
}

inline void WaitOutFault(std::string_view fault, int device) {
  while (HasFault(fault, device)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace sidewarp::testing::stand_in

#endif  // SIDEWARP_TESTS_KERNELS_AMD_STAND_IN_FAULTS_H_
