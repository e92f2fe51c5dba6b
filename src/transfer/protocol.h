#pragma once

// The control link between an initiator and a target. A lease is one session's hold on a region.
//
// Handshake words, Purpose::control: the caller gives its peer_timeout; the listener gives its own,
// its engine's id, and a secret that names this initiator.
// Purpose::channel: the caller gives that secret. See channels/message.h for what follows.
//
// An initiator introduces itself with its name and its descriptor's generation, in `greet` and in
// every `hold`. The target's answer begins with the oldest generation that it accepts for that
// name.

#include <cstddef>
#include <cstdint>

namespace gpuwire::detail {

enum class Control : std::uint8_t {
  // From the initiator.
  greet = 1,  ///< The engine's key, and an introduction.
  hold,  ///< Lease, RegionIdentity, introduction. Granted with the address modulo 8, is_read_only.
  ask,   ///< Lease, a transport's name, details. Granted with what that transport says.
  release,  ///< Lease. Nothing of it is in flight or mapped any more.
  notify,   ///< A region's id or 0, text.
  /// A new lease, a lease that is held, bytes, and whether on a GPU. The target makes a buffer in
  /// which to pack the second's pieces, until the link closes. Granted with its RegionIdentity.
  hold_relay_buffer,
  // From the target.
  granted,       ///< Bytes.
  refused,       ///< An Error.
  revoke,        ///< A region's id. Its leases are to be released.
  acknowledged,  ///< For the oldest unanswered notify: 1 if the initiator is to pause, or else 0.
  resume,        ///< The target has room for notifications again.
};

constexpr std::size_t kLongestName = 256;
constexpr std::size_t kLongestControlMessage = std::size_t{1} << 20;

/// What a notification counts for in the limits on queues: its text, and its bookkeeping.
constexpr std::size_t notification_weight(std::size_t text_bytes) {
  return text_bytes + 64;
}

}  // namespace gpuwire::detail
