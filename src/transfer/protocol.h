#pragma once

// The control link between an initiator and a target. A lease is one session's hold on a region.
//
// Handshake words, Purpose::control: the caller gives its peer_timeout; the listener gives its own,
// its engine's id, and a secret that names this initiator.
// Purpose::channel: the caller gives that secret and a lease. The channel goes to the transport
// that the lease asked last, which may answer with words of its own.
//
// Release 0.1 neither sends nor reads the name in hold, or is_read_only in its answer.

#include <cstddef>
#include <cstdint>

namespace gpuwire::detail {

enum class Control : std::uint8_t {
  // From the initiator.
  hold = 1,  ///< Lease, RegionIdentity, name. Granted with the address modulo 8, and is_read_only.
  ask,      ///< Lease, a transport's name, optional details. Granted with what that transport says.
  release,  ///< Lease. Nothing of it is in flight or mapped any more.
  notify,   ///< Lease, text.
  // From the target.
  granted,       ///< Bytes.
  refused,       ///< An Error.
  revoke,        ///< A region's id. Its leases are to be released.
  acknowledged,  ///< A TransferStatus, for the oldest unanswered notify or message.
  // From the initiator, to an engine whose descriptor is of version 2.
  greet,    ///< The engine's key, name. Granted with nothing.
  message,  ///< Text. It follows greet.
};

constexpr std::size_t kLongestName = 256;
constexpr std::size_t kLongestControlMessage = std::size_t{1} << 20;

}  // namespace gpuwire::detail
