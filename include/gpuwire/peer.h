#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gpuwire/encryption.h"
#include "gpuwire/error.h"
#include "gpuwire/export.h"

namespace gpuwire {

/// This process's place in a job.
struct Launch {
  std::string launcher;  ///< "torchrun", "mpirun" or "slurm".
  int rank = 0;
  int size = 1;  ///< The number of ranks.
  /// Rank 0's host. Empty if the job spans several and the launcher does not tell.
  std::string master_address;
};

/// Reads the variables of torchrun, Open MPI, MPICH and srun, in that order. Returns nothing unless
/// one of them started this process. Rank 0's address is 127.0.0.1 for a job on one host, and
/// otherwise MASTER_ADDR or the first node of the Slurm step.
GPUWIRE_API std::optional<Launch> find_launch();

/// Where two processes meet, and what they must agree on.
struct RendezvousOptions {
  bool listen = false;                ///< One side listens and the other connects, in any order.
  std::string address = "127.0.0.1";  ///< The listener's. It listens on no other.
  std::uint16_t port = 18515;         ///< 0 lets the listener take a free one.
  std::string local_address{};        ///< To connect from. By default the route decides.
  /// How long to wait for the other side.
  std::chrono::nanoseconds connect_timeout = std::chrono::seconds(60);
  /// A peer that is silent for this long is dead. The shorter of the two sides' holds.
  std::chrono::nanoseconds peer_timeout = std::chrono::seconds(10);
  /// What both sides must agree on. A difference is an error on both that names it.
  std::map<std::string, std::string> settings{};
  /// The two sides meet only if they have the same secret, which is never sent. Empty takes the
  /// variable GPUWIRE_SECRET, or else a file that serves the processes of one user on one host.
  std::string secret{};
  Encryption encryption = Encryption::automatic;  ///< Its key is made from the secret.
  /// Called on the constructing thread once the listening side has its port, before it waits.
  std::function<void(std::uint16_t port)> on_listening{};
  /// Asked every few milliseconds during any wait. True ends the wait with an error.
  std::function<bool()> cancelled{};
};

/// A connection between two processes, for what they tell each other before and between transfers.
/// A thread keeps it alive and watches the peer. One thread at a time may call it. Every failure
/// throws Error.
class GPUWIRE_API Rendezvous {
 public:
  /// The most bytes of a message.
  static constexpr std::size_t kLongestMessage = std::size_t{16} << 20;

  /// Returns once the two have met and agree. The listener turns away callers that lack the secret,
  /// and goes on waiting.
  explicit Rendezvous(RendezvousOptions options);
  Rendezvous(Rendezvous&&) noexcept;
  Rendezvous& operator=(Rendezvous&&) noexcept;
  /// Delivers what was sent, then disconnects.
  ~Rendezvous();

  /// Copies the message and queues it.
  void send(std::span<const std::byte> message);
  /// Returns the peer's next message, and throws after `timeout`. A dead peer ends the wait at
  /// once.
  std::vector<std::byte> receive(std::chrono::nanoseconds timeout);
  /// Sends a message and receives the peer's.
  std::vector<std::byte> exchange(std::span<const std::byte> message,
                                  std::chrono::nanoseconds timeout);
  /// Returns once the peer has reached its matching barrier.
  void barrier(std::chrono::nanoseconds timeout);

  /// Throws if the peer has failed or gone.
  void check() const;
  /// Tells the peer why this side gives up. The peer's waits then throw that.
  void abort(const Error& reason);

  /// This side's IP address on the connection.
  const std::string& local_address() const;
  /// The other side's IP address on the connection.
  const std::string& peer_address() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace gpuwire
