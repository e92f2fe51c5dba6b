#pragma once

// What libFuzzer drives, and the tests replay. A fault is a crash, or any exception that escapes.

#include <chrono>
#include <stdexcept>
#include <string>

#include "support/frames.h"

namespace gpuwire::test {

struct FuzzTarget {
  const char* name;
  /// Returns whether the parser took the input, which it must do for every seed.
  bool (*run)(const Bytes& input);
  std::vector<Bytes> (*seeds)();
};

extern const FuzzTarget kCaptureFuzz, kConfigFuzz, kDescriptorFuzz, kPacketFuzz, kPeerFuzz,
    kResultFuzz, kTransferFuzz, kWindowFuzz;
extern const FuzzTarget kAxesFuzz, kGvspFuzz, kInspectFuzz, kRfc4175Fuzz, kRtpFuzz, kSpeadFuzz,
    kVdifFuzz, kVita49Fuzz, kOranFuzz, kByteOffsetFuzz;

inline std::vector<const FuzzTarget*> fuzz_targets() {
  return {&kCaptureFuzz, &kConfigFuzz,     &kDescriptorFuzz, &kPacketFuzz,  &kPeerFuzz,
          &kResultFuzz,  &kTransferFuzz,   &kWindowFuzz,     &kAxesFuzz,    &kGvspFuzz,
          &kOranFuzz,    &kByteOffsetFuzz, &kInspectFuzz,    &kRfc4175Fuzz, &kRtpFuzz,
          &kSpeadFuzz,   &kVdifFuzz,       &kVita49Fuzz};
}

/// How long a false peer waits for its turn to speak. The fuzzer has no time for more than a
/// moment.
inline std::chrono::milliseconds fuzz_timeout{20000};

inline void require(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("it must hold that " + what);
}

inline Bytes bytes_in(const std::string& text) {
  return {text.begin(), text.end()};
}

}  // namespace gpuwire::test
