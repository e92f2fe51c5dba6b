#pragma once

// The control link between an initiator and a target. A lease is one session's hold on a region.
//
// Handshake words, Purpose::control: the caller gives its peer_timeout; the listener gives its own,
// its engine's id, and a secret that names this initiator.
// Purpose::channel: the caller gives that secret and a lease.

#include <cstddef>
#include <cstdint>

namespace gpuwire::detail {

enum class Control : std::uint8_t {
  // From the initiator.
  hold = 1,  ///< Lease, RegionIdentity. Granted with the region's address modulo 8.
  ask,      ///< Lease, a transport's name, optional details. Granted with what that transport says.
  release,  ///< Lease. Nothing of it is in flight or mapped any more.
  notify,   ///< Lease, text.
  // From the target.
  granted,       ///< Bytes.
  refused,       ///< An Error.
  revoke,        ///< A region's id. Its leases are to be released.
  acknowledged,  ///< A TransferStatus, for the oldest unanswered notify.
};

constexpr std::size_t kLongestControlMessage = std::size_t{1} << 20;

}  // namespace gpuwire::detail
