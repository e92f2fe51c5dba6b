#pragma once

#include <stdexcept>

#include "gpuwire/remote_engine.h"
#include "transfer/group.h"
#include "transfer/region.h"

namespace gpuwire::detail {

class Route;

/// Why a request is not started.
struct Refusal : std::runtime_error {
  Refusal(TransferStatus why, const std::string& cause) : runtime_error(cause), status(why) {}
  TransferStatus status;
};

inline std::uint64_t stride_of(const Blocks& blocks) {
  return blocks.stride != 0 ? blocks.stride : blocks.bytes;
}

/// A local and a remote registration.
struct RegistrationPair {
  /// Makes room for that many pieces that follow no pattern.
  void reserve(std::size_t pieces) {
    for (auto* list : {&local_offsets, &remote_offsets, &sizes}) list->reserve(pieces);
  }

  RegionIdentity local;
  RegionIdentity remote;
  std::byte* local_data = nullptr;
  bool has_gaps = false;   ///< Either is a view that leaves out some of its bytes.
  Route* route = nullptr;  ///< While a request has entered its lease.
  // The present request's pieces that follow no pattern. They become one group.
  std::vector<std::uint64_t> local_offsets;
  std::vector<std::uint64_t> remote_offsets;
  std::vector<std::uint64_t> sizes;
};

/// Turns each form of request into groups, and checks them against their registrations.
class GroupList {
 public:
  class Registrations {
   public:
    /// Throws Refusal.
    virtual RegistrationPair& find_pair(std::uint64_t local, std::uint64_t remote) = 0;

   protected:
    ~Registrations() = default;
  };

  /// It has room for the pieces of one pair.
  explicit GroupList(Registrations& registrations);

  void clear();
  // These throw Refusal. The groups refer to the caller's indices until keep_indices().
  void add(std::span<const Piece> pieces, const RegionPair& ids);
  void add(std::span<const Blocks> local, std::span<const Blocks> remote);
  void add(const BlockSelection& local, const BlockSelection& remote);
  void add(std::span<const Selection> local, std::span<const Selection> remote);
  void finish();
  void keep_indices();

  std::span<Group> groups() { return groups_; }
  std::uint64_t bytes() const { return bytes_; }

 private:
  /// For pieces that are given by their offsets.
  RegistrationPair& find_whole_pair(std::uint64_t local, std::uint64_t remote);
  void add_piece(RegistrationPair& pair, const Piece& piece);
  void add_group(RegistrationPair& pair, Group group);
  void add_selections(const Selection& local, const Selection& remote);

  Registrations& registrations_;
  RegistrationPair* last_pair_ = nullptr;
  std::vector<Group> groups_;
  std::vector<RegistrationPair*> with_pieces_;
  std::vector<std::uint64_t> kept_indices_;
  std::uint64_t bytes_ = 0;
};

}  // namespace gpuwire::detail
