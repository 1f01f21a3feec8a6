// The prebuilt abseil and protobuf are not instrumented, which would cause false reports.
// NOLINTBEGIN(bugprone-reserved-identifier)

// absl::Status counts its references inside the library.
extern "C" const char* __tsan_default_suppressions() { return "race:absl::*::Status::Unref\n"; }

// The headers of Cord and RepeatedField poison spare bytes that the libraries then fill.
extern "C" const char* __asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0";
}

// NOLINTEND(bugprone-reserved-identifier)
