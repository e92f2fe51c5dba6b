#pragma once

// The two sides of a two-sided benchmark.

#include <functional>
#include <optional>

#include "base/clock.h"
#include "gpuwire/peer.h"
#include "measure/report.h"

namespace gpuwire::detail {

struct PairOptions {
  std::optional<int> rank;  ///< Rank 0 listens.
  std::string master_ip;
  std::string self_ip;
  std::uint16_t port = 18515;
  double connect_timeout = 60;
  double peer_timeout = 10;
  /// Told the port that rank 0 listens on.
  std::function<void(std::uint16_t)> on_listening;
  /// Ends the wait for a peer that this process started, and that will not come.
  std::function<bool()> is_peer_gone;

  /// Takes what the flags left open from a launcher. Throws Error if there is no rank.
  void complete(Report& report);
};

class Pair {
 public:
  /// Meets the peer, compares `settings`, and records both machines.
  Pair(const PairOptions& options, const Record& settings, Report& report);

  int rank() const { return rank_; }
  bool is_one_host() const { return one_host_; }
  /// For the transfer engine.
  const std::string& address() const { return link_.local_address(); }
  Rendezvous& link() { return link_; }

  // A dead peer ends these, and an interrupt. A live one may take as long as its sweep does.
  void barrier() { link_.barrier(Duration::max()); }
  std::vector<std::byte> exchange(std::span<const std::byte> message) {
    return link_.exchange(message, Duration::max());
  }

  /// If `body` fails, tells the peer why; or throws the peer's error, if that came first. Use it
  /// inside the life of any registration, so that the cause reaches the peer before its effects.
  void explain(const std::function<void()>& body);
  /// The same around a whole benchmark, for which an interrupt is only a warning.
  void run(const std::function<void()>& body);
  /// Swaps what each side has found out about its machine and path so far.
  void share_environment();

 private:
  Report& report_;
  int rank_;
  Rendezvous link_;
  bool one_host_ = false;
  bool explained_ = false;
};

/// Whether `address` is this machine's, and no other process here that is still running has claimed
/// `port`. Throws Error for a name that does not resolve.
bool try_to_take_first_rank(const std::string& address, std::uint16_t port);

/// Throws if a signal has asked the command to stop.
void stop_if_interrupted();

}  // namespace gpuwire::detail
