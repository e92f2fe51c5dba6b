#pragma once
// What the NIXL plug-in does, without NIXL's types, so that it is built and tested everywhere.

#include <bit>
#include <future>
#include <list>

#include "nixl/options.h"
#include "nixl/peer.h"

namespace gpuwire::nixl {

/// A registration of either side. NIXL names its blocks by their addresses there.
struct Memory {
  std::uint64_t id = 0;
  std::uintptr_t base = 0;
  std::uint64_t size = 0;
};

/// One of NIXL's descriptors.
struct Block {
  const Memory* memory;
  std::uintptr_t address;
  std::uint64_t bytes;
};

/// One side of a transfer. Its list has a block at every byte of a registration, or every
/// sixteenth, so that an address becomes an index by an addition and a shift. A `Blocks` for each
/// would be five times the size.
class Side {
 public:
  /// `block_at(i)` gives each Block. Throws Error.
  template <class BlockAt>
  void assign(std::size_t count, const BlockAt& block_at) {
    runs_.clear();
    indices_.resize(count);
    std::uint64_t* const indices = indices_.data();
    for (std::uint64_t i = 0, start = 0; i < count; start += runs_.back().count) {
      const Block first = block_at(i);
      const Blocks run = runs_.emplace_back(run_around(first));
      const std::uintptr_t base = first.memory->base + run.offset;
      const int shift = std::countr_zero(run.stride);
      for (; i < count; ++i) {
        const auto [memory, address, bytes] = block_at(i);
        // An address between two blocks becomes a huge index.
        const std::uint64_t index = std::rotr(address - base, shift);
        if (memory != first.memory || bytes != run.bytes || index >= run.count) break;
        indices[i] = start + index;
      }
    }
    list_.emplace(runs_);
  }

  BlockSelection selection() const { return {list_.value(), indices_}; }

 private:
  static Blocks run_around(const Block& block);

  std::vector<Blocks> runs_;
  std::vector<std::uint64_t> indices_;
  std::optional<BlockList> list_;
};

/// NIXL prepares a transfer once, and may post it many times.
class Transfer {
 public:
  explicit Transfer(std::shared_ptr<Peer> peer) : peer_(std::move(peer)) {}

  TransferStatus post(bool is_write, const Side& local, const Side& remote,
                      std::optional<std::string_view> notification);
  TransferStatus poll() const;
  std::string reason() const;
  /// Cancels it, and returns whether it has stopped touching memory. NIXL frees a transfer after
  /// its second attempt whatever the answer, so that one waits for the end.
  bool release();

 private:
  std::shared_ptr<Peer> peer_;
  std::shared_ptr<Attempt> attempt_;
  bool was_released_ = false;
};

/// One agent's engine, and its peers by name. Any thread may use it. The calls throw
/// Error.
class Backend {
 public:
  Backend(const std::string& agent, const Parameters& parameters, WarningHandler warn);

  /// For add_agent() on a peer.
  const std::string& connection_info() const { return connection_info_; }
  void add_agent(const std::string& agent, std::string_view connection_info);
  void remove_agent(const std::string& agent);
  std::shared_ptr<Peer> find_peer(const std::string& agent);

  Registration register_memory(std::uintptr_t address, std::size_t bytes);
  /// For add_remote_memory(), on a peer or on this agent.
  static std::string describe(const Registration& registration);
  /// Its peer knows the memory for as long as the result lives.
  std::shared_ptr<const Memory> add_remote_memory(const std::string& agent, std::uintptr_t address,
                                                  std::size_t bytes, std::string_view description);

  /// It does not wait for the peer's answer. A failure that comes later is a warning.
  TransferStatus notify(const std::string& agent, std::string_view text);
  /// Pairs of the sender's name and the text.
  std::vector<std::pair<std::string, std::string>> take_notifications();

 private:
  Backend(Options options, WarningHandler warn);
  void report_lost_notifications();

  const WarningHandler warn_;
  TransferEngine engine_;
  const std::string connection_info_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Peer>> peers_;
  /// Removed, but perhaps still connecting. The caller of remove_agent() does not wait for that.
  std::list<std::future<void>> leaving_;
  std::deque<std::pair<std::string, std::shared_ptr<Attempt>>> unanswered_;
  std::jthread counters_;
};

}  // namespace gpuwire::nixl
