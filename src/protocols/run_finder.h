#pragma once

#include <vector>

#include "protocols/datagram.h"
#include "protocols/run_fields.h"

namespace gpuwire::detail {

/// Packets of one input whose headers and addresses advance evenly. Each but the first `period`
/// differs by the same step from the packet `period` before it.
struct PacketRun {
  /// A run is reported once it has this many packets beyond its first two rounds.
  static constexpr std::uint32_t kLeastGain = 6;

  std::uint64_t first = 0;  ///< Packets are numbered from the input's first.
  std::uint64_t end = 0;
  std::uint32_t period = 0;
  std::uint32_t version = 0;  ///< Of the RunFields that it was found by.
};

/// Finds the runs in one input's packets. It keeps only what it has read from their headers.
class RunFinder {
 public:
  void set_fields(const RunFields& fields, std::uint32_t version);
  const RunFields& fields() const { return fields_; }
  std::uint32_t version() const { return run_.version; }

  /// Takes the input's next packets, and adds each run that they extend to `runs`. A run that goes
  /// on in a later call is reported again, with a later end.
  void find(std::span<const Datagram> datagrams, std::vector<PacketRun>& runs);
  /// For packets that can be in no run.
  void skip(std::size_t packets);

 private:
  /// After the fields' own words, a packet's record has these.
  enum Extra : std::uint8_t { kAddress, kSize, kExtras };

  template <std::size_t kWords>
  void find_with(std::span<const Datagram> datagrams, std::vector<PacketRun>& runs);
  [[gnu::noinline]] void begin_run(std::uint64_t packet, std::uint64_t last_of_lane,
                                   std::vector<PacketRun>& runs);
  void report(std::uint64_t end, std::vector<PacketRun>& runs);
  std::uint64_t* record_of(std::uint64_t packet) {
    return &history_[(packet & history_mask_) * (fields_.words().size() + kExtras)];
  }

  RunFields fields_;
  std::vector<std::uint64_t> history_;  ///< The records of the latest packets.
  std::uint64_t history_mask_ = 0;
  std::vector<std::uint64_t> last_of_lane_;  ///< By a hash of the constant fields.
  std::array<std::uint64_t, RunFields::kMostWords + kExtras> step_{};
  std::uint64_t next_ = 0;
  std::uint64_t known_from_ = 0;  ///< The packets before this have no records.
  PacketRun run_;                 ///< Its `end` is what has been reported.
  std::uint64_t last_success_ = 0;
  std::uint64_t rest_until_ = 0;
};

}  // namespace gpuwire::detail
