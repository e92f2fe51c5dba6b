#pragma once

// How the two sides of a Rendezvous show that they have the same secret, without sending it.
//
// Each handshake holds its side's timeout, its nonce, and a proof: an HMAC of the side's role and
// of both nonces. The caller's first connection only learns the listener's nonce. The listener
// gives its proof only after the caller's, so a stranger that calls learns nothing about the
// secret.

#include <string>

#include "peer/handshake.h"

namespace gpuwire::detail {

using Nonce = std::array<std::uint64_t, 2>;

class SharedSecret {
 public:
  /// Takes `given`, or if that is empty the default of RendezvousOptions::secret. Throws Error.
  explicit SharedSecret(const std::string& given);

  /// The words of this side's handshake. With no nonce from the peer, they hold no proof.
  Handshake::Words introduce(Role role, Duration timeout, const std::optional<Nonce>& theirs,
                             std::uint16_t port) const;
  /// Whether the peer, which has that role, has answered this side's nonce with the right proof.
  bool is_proven_by(Role role, const Handshake::Words& words, std::uint16_t port) const;

  TlsKey tls_key() const { return mix_key({}, key_); }

  static Nonce nonce_in(const Handshake::Words& words) { return {words[1], words[2]}; }
  static bool has_proof(const Handshake::Words& words) { return words[3] != 0; }

 private:
  using Proof = std::array<std::uint64_t, 3>;

  Proof prove(Role role, const Nonce& prover, const Nonce& verifier, std::uint16_t port) const;

  std::string key_;
  /// All of a user's programs share the file's secret, so its proofs also name the listener's port.
  /// Otherwise a stranger who listens at one port could pass a proof on to a listener at another.
  bool is_from_file_ = false;
  const Nonce nonce_{random_word(), random_word()};
};

}  // namespace gpuwire::detail
