#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "gpuwire/reorder.h"

namespace gpuwire::detail {

/// Why packets do not reach the window, and what the user can do about it.
struct RejectReason {
  std::uint64_t ReorderCounters::* counter;
  /// Follows "N packets". {0} and {1} are the numbers of an example. Null if it needs no warning.
  const char* text = nullptr;
  /// The user may have meant it, so it is mentioned only if samples are missing too.
  bool may_be_intended = false;
};

inline constexpr RejectReason kControlPacket{&ReorderCounters::control};
inline constexpr RejectReason kDamagedPacket{
    &ReorderCounters::malformed,
    "were malformed: cut short by a capture, IP fragments, or not UDP. Capture whole packets, and "
    "match only the stream's own in rx.flows"};

/// Counts the rejected packets, by reason.
class Rejections {
 public:
  void add(const RejectReason& reason, std::uint64_t first = 0, std::uint64_t second = 0,
           std::uint64_t packets = 1);
  const ReorderCounters& counters() const { return counters_; }
  /// A sentence for each reason, such as "3 packets were malformed: ...".
  std::vector<std::string> describe(bool with_intended) const;

 private:
  struct ReasonCount {
    const RejectReason* reason = nullptr;
    std::uint64_t packets = 0;
    std::uint64_t first = 0;
    std::uint64_t second = 0;
  };

  ReorderCounters counters_;
  std::array<ReasonCount, 24> counts_{};  ///< More than any method has reasons.
};

}  // namespace gpuwire::detail
