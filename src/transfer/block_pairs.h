#pragma once

#include <stdexcept>

#include "gpuwire/remote_engine.h"

namespace gpuwire::detail {

/// Why a request is not started.
struct Refusal : std::runtime_error {
  Refusal(TransferStatus why, const std::string& cause) : runtime_error(cause), status(why) {}
  TransferStatus status;
};

inline std::uint64_t stride_of(const Blocks& blocks) {
  return blocks.stride != 0 ? blocks.stride : blocks.bytes;
}

/// A local and a remote registration, and how much of a request goes between them.
struct RegistrationPair {
  std::uint64_t local_id = 0;
  std::uint64_t remote_id = 0;
  std::uint64_t local_size = 0;
  std::uint64_t remote_size = 0;
  std::size_t block_count = 0;
  std::uint64_t block_bytes = 0;  ///< Of all of them.
};

/// The blocks of a request, checked against their registrations. They stay in the form of indices,
/// since the caller waits for this, and offsets can be worked out later or by another thread.
class BlockPairs {
 public:
  class Registrations {
   public:
    /// Throws Refusal.
    virtual RegistrationPair& find_pair(std::uint64_t local, std::uint64_t remote) = 0;

   protected:
    ~Registrations() = default;
  };

  /// Turns an index into an offset. `base` may have wrapped around, and the sum wraps back.
  struct Numbering {
    std::uint64_t operator()(std::uint64_t index) const { return base + index * stride; }

    std::uint64_t base;
    std::uint64_t stride;
  };

  /// Consecutive blocks that share their registrations, size and numbering. The size is not 0.
  struct Group {
    RegistrationPair* pair;
    std::uint64_t bytes;
    Numbering local;
    Numbering remote;
    std::size_t first;  ///< In the lists of indices.
    std::size_t count;
  };

  /// These throw Refusal.
  void assign(std::span<const Blocks> local, std::span<const Blocks> remote,
              Registrations& registrations);
  /// It refers to the caller's indices until keep_indices().
  void assign(const BlockSelection& local, const BlockSelection& remote,
              Registrations& registrations);
  void keep_indices();

  std::span<const Group> groups() const { return groups_; }
  const std::uint64_t* local_indices() const { return local_.data(); }
  const std::uint64_t* remote_indices() const { return remote_.data(); }

 private:
  void add(const Group& group);

  std::vector<Group> groups_;
  std::span<const std::uint64_t> local_;
  std::span<const std::uint64_t> remote_;
  std::vector<std::uint64_t> kept_local_;
  std::vector<std::uint64_t> kept_remote_;
};

}  // namespace gpuwire::detail
