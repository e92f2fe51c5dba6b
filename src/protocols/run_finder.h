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
  /// Whether it has found no run for a while, and does not look at the next packets.
  bool is_resting() const { return next_ < rest_until_; }
  /// For packets that can be in no run.
  void skip(std::size_t packets);

 private:
  /// What a packet's header and address say, apart from its constant words.
  struct Record {
    std::array<std::uint64_t, RunFields::kMostRising> rising{};
    std::uint64_t address = 0;
    std::uint64_t size = 0;  ///< With all else that must stay the same.
  };

  /// Takes one packet while there is no run, or only the guess of one.
  void search(const Datagram& datagram, std::vector<PacketRun>& runs);
  bool read(const Datagram& datagram, Record& record, std::uint64_t* constants) const;
  bool has_step(const Record& from, const Record& to) const;
  /// Takes packets for as long as they continue the run, and returns how many.
  template <std::size_t kRising>
  std::size_t follow(std::span<const Datagram> datagrams);
  void report(std::vector<PacketRun>& runs);
  std::uint64_t size_of(const Datagram& datagram) const;
  std::size_t index_of(std::uint64_t packet) const { return packet & (records_.size() - 1); }
  std::uint64_t* constants_of(std::uint64_t packet) {
    return constants_.data() + index_of(packet) * fields_.constant_words().size();
  }

  RunFields fields_;
  // These two have the latest packets that search() has taken.
  std::vector<Record> records_;
  std::vector<std::uint64_t> constants_;
  std::vector<std::uint64_t> last_of_lane_;  ///< By a hash of the constant words.
  std::uint64_t known_from_ = 0;             ///< No packet before this has a record.

  std::uint64_t next_ = 0;
  PacketRun run_;  ///< Its `end` is what has been reported.
  Record step_;
  // While it follows a run, each packet is its lane's packet of one round, advanced.
  bool is_following_ = false;
  std::uint64_t round_start_ = 0;
  std::uint32_t lane_ = 0;
  Record advance_;

  std::uint64_t last_success_ = 0;
  std::uint64_t rest_until_ = 0;
};

}  // namespace gpuwire::detail
