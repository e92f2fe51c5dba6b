#pragma once

// How every connection between peers begins: the caller sends a handshake, and the listener
// answers. A caller that wants TLS first says only that, and its true handshake follows inside TLS.

#include <array>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/clock.h"
#include "base/export.h"
#include "base/posix.h"
#include "gpuwire/encryption.h"
#include "gpuwire/error.h"
#include "net/socket_address.h"
#include "peer/socket.h"

namespace gpuwire::detail {

enum class Purpose : std::uint16_t { rendezvous = 1, control, channel, baseline, tls, refusal };
/// Why a listener turns a caller away. It is the first word of a Purpose::refusal.
enum class Refused : std::uint8_t { needs_tls = 1, has_no_tls, other_key, no_files, no_memory };
enum class Role : std::uint16_t { caller = 1, listener };

/// Its size and first two fields never change, so any two versions can tell each other apart.
struct Handshake {
  using Words = std::array<std::uint64_t, 6>;

  static constexpr std::uint64_t kMagic = 0x0a65726977757067;  // "gpuwire\n"
  static constexpr std::uint32_t kProtocol = 2;

  std::uint64_t magic = kMagic;
  std::uint32_t protocol = kProtocol;
  Purpose purpose{};
  Role role = Role::caller;
  Words words{};  ///< Their meaning depends on the purpose.
};

Error version_error(const Handshake& theirs);

GPUWIRE_TOOLS_API SocketAddress resolve_peer(const std::string& host, std::uint16_t port);

/// Sends the listener's handshake. A new socket always has room for it.
GPUWIRE_TOOLS_API void answer(Socket& socket, Purpose purpose, const Handshake::Words& words = {});

struct Call {
  SocketAddress to{};
  Handshake handshake;
  Duration timeout{};
  bool retry = false;  ///< Whether the listener may not have started yet.
  std::optional<SocketAddress> from{};
  std::function<void()> check{};  ///< Called while waiting; it may throw.
  Encryption encryption = Encryption::off;
  TlsKey key{};
  const char* advice_on_key = "";
};

struct PeerSocket {
  std::shared_ptr<Socket> socket;
  Handshake handshake;  ///< The other side's.
};

/// What the listener's own side should know. It follows "refused a peer, since".
std::string describe(Refused why);

/// Connects, sends the handshake and waits for the answer. Throws Error.
GPUWIRE_TOOLS_API PeerSocket dial(const Call& call);

}  // namespace gpuwire::detail
