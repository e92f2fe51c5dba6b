#include "transfer/block_pairs.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/host_device.h"
#include "transfer/index_scan.h"

namespace gpuwire::detail {
namespace {

[[noreturn, gnu::cold]] void refuse_range(const char* side, std::uint64_t offset,
                                          std::uint64_t bytes, std::uint64_t size) {
  throw Refusal(TransferStatus::out_of_range,
                fmt::format("{} bytes at offset {} lie outside a {} registration of {} bytes",
                            bytes, offset, side, size));
}

[[noreturn, gnu::cold]] void refuse_pair(const char* what, std::uint64_t local,
                                         std::uint64_t remote) {
  throw Refusal(TransferStatus::invalid,
                fmt::format("the local and remote {} differ: {} and {}", what, local, remote));
}

inline void require_inside(const RegistrationPair& pair, const Piece& piece) {
  if (!fits(piece.local_offset, piece.bytes, pair.local_size))
    refuse_range("local", piece.local_offset, piece.bytes, pair.local_size);
  if (!fits(piece.remote_offset, piece.bytes, pair.remote_size))
    refuse_range("remote", piece.remote_offset, piece.bytes, pair.remote_size);
}

std::uint64_t add_or_saturate(std::uint64_t a, std::uint64_t b) {
  return a + std::min(b, UINT64_MAX - a);
}

inline void require_few(std::uint64_t pieces) {
  if (pieces <= Session::kMostPieces) return;
  throw Refusal(TransferStatus::invalid,
                fmt::format("a request has up to {} blocks", Session::kMostPieces));
}

bool joins(const RegistrationPair* pair, const Blocks& local, const Blocks& remote) {
  return pair != nullptr && local.registration == pair->local_id &&
         remote.registration == pair->remote_id;
}

/// One run of a BlockList, with the index of its first block.
struct NumberedRun : Blocks {
  BlockPairs::Numbering numbering() const { return {offset - start * stride, stride}; }
  /// A BlockList has checked that this does not overflow.
  std::uint64_t last_offset() const { return offset + (count - 1) * stride; }

  std::uint64_t start;
};

NumberedRun find_run(std::span<const Blocks> runs, std::span<const std::uint64_t> starts,
                     std::uint64_t index) {
  if (index >= starts.back()) {
    throw Refusal(TransferStatus::out_of_range,
                  fmt::format("there is no block {} in a list of {}", index, starts.back()));
  }
  const auto number = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
  return {runs[number], starts[number]};
}

}  // namespace

void BlockPairs::add(const Group& group) {
  if (group.count == 0 || group.bytes == 0) return;
  RegistrationPair& pair = *group.pair;
  std::uint64_t bytes = 0;
  if (__builtin_mul_overflow(group.count, group.bytes, &bytes) ||
      __builtin_add_overflow(pair.block_bytes, bytes, &pair.block_bytes)) {
    throw Refusal(TransferStatus::out_of_range, "the blocks' total size does not fit 64 bits");
  }
  pair.block_count += group.count;
  groups_.push_back(group);
}

void BlockPairs::assign(std::span<const Blocks> local, std::span<const Blocks> remote,
                        Registrations& registrations) {
  if (local.size() != remote.size()) refuse_pair("lists' lengths", local.size(), remote.size());
  groups_.clear();
  kept_local_.clear();
  kept_remote_.clear();
  // Here a block's index is its offset.
  Group group{nullptr, 0, {0, 1}, {0, 1}, 0, 0};
  for (std::size_t i = 0; i < local.size(); ++i) {
    const Blocks own = local[i];
    const Blocks theirs = remote[i];
    if (own.bytes != theirs.bytes) refuse_pair("blocks' sizes", own.bytes, theirs.bytes);
    if (own.count != theirs.count) refuse_pair("counts of blocks", own.count, theirs.count);
    require_few(add_or_saturate(group.first + group.count, own.count));
    const bool is_same_pair = joins(group.pair, own, theirs);
    if (!is_same_pair || own.bytes != group.bytes) {
      add(group);
      if (!is_same_pair)
        group.pair = &registrations.find_pair(own.registration, theirs.registration);
      group.bytes = own.bytes;
      group.first += std::exchange(group.count, 0);
    }
    Piece piece{own.offset, theirs.offset, own.bytes};
    for (std::uint64_t left = own.count; left > 0; --left) {
      require_inside(*group.pair, piece);
      kept_local_.push_back(piece.local_offset);
      kept_remote_.push_back(piece.remote_offset);
      piece.local_offset = add_or_saturate(piece.local_offset, stride_of(own));
      piece.remote_offset = add_or_saturate(piece.remote_offset, stride_of(theirs));
    }
    group.count += own.count;
  }
  add(group);
  local_ = kept_local_;
  remote_ = kept_remote_;
}

void BlockPairs::assign(const BlockSelection& local, const BlockSelection& remote,
                        Registrations& registrations) {
  groups_.clear();
  local_ = local.indices;
  remote_ = remote.indices;
  const std::size_t total = local_.size();
  if (total != remote_.size()) refuse_pair("lists' lengths", total, remote_.size());
  require_few(total);
  RegistrationPair* pair = nullptr;
  for (std::size_t first = 0; first < total;) {
    const NumberedRun own = find_run(local.list.runs_, local.list.starts_, local_[first]);
    const NumberedRun theirs = find_run(remote.list.runs_, remote.list.starts_, remote_[first]);
    if (own.bytes != theirs.bytes) refuse_pair("blocks' sizes", own.bytes, theirs.bytes);
    if (!joins(pair, own, theirs))
      pair = &registrations.find_pair(own.registration, theirs.registration);
    const std::size_t count =
        count_in_ranges({&local_[first], own.start, own.count},
                        {&remote_[first], theirs.start, theirs.count}, total - first);
    const Group group{pair, own.bytes, own.numbering(), theirs.numbering(), first, count};
    // A run may reach beyond its registration, as long as the chosen blocks do not.
    if (!fits(own.last_offset(), own.bytes, pair->local_size) ||
        !fits(theirs.last_offset(), own.bytes, pair->remote_size)) {
      for (std::size_t i = first; i < first + count; ++i)
        require_inside(*pair, {group.local(local_[i]), group.remote(remote_[i]), own.bytes});
    }
    add(group);
    first += count;
  }
}

void BlockPairs::keep_indices() {
  if (local_.data() == kept_local_.data()) return;
  kept_local_.assign(local_.begin(), local_.end());
  kept_remote_.assign(remote_.begin(), remote_.end());
  local_ = kept_local_;
  remote_ = kept_remote_;
}

}  // namespace gpuwire::detail
