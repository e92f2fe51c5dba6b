#pragma once
// What the NIXL plug-in does, without NIXL's types, so that it is built and tested everywhere.

#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "gpuwire/remote_engine.h"

namespace gpuwire::nixl {

using Parameters = std::map<std::string, std::string>;

/// Every parameter, with its default.
Parameters default_parameters();
/// One that is not given, or is empty, comes from the variable GPUWIRE_NIXL_<NAME>. Throws Error.
TransferOptions options_for(const std::string& agent, const Parameters& given);

/// The version of NIXL that a library holds, such as "1.4.1", or empty if it tells none.
std::string version_in(std::string_view library);
/// Whether a plug-in that was built with one version's headers works in the other.
bool fits(std::string_view built, std::string_view running);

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

/// One side of a transfer. Its list has a block at every byte of a registration, so that an address
/// becomes an index by one addition. A `Blocks` for each would be five times the size.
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
      for (; i < count; ++i) {
        const auto [memory, address, bytes] = block_at(i);
        if (memory != first.memory || bytes != run.bytes || address - base >= run.count) break;
        indices[i] = start + (address - base);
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
  explicit Transfer(RemoteEngine remote) : remote_(std::move(remote)) {}

  TransferStatus post(bool is_write, const Side& local, const Side& remote,
                      std::optional<std::string_view> notification);
  TransferStatus poll() const;
  std::string reason() const;
  /// Cancels it, and returns whether it has stopped touching memory. NIXL frees a transfer after
  /// its second attempt whatever the answer, so that one waits for the end.
  bool release();

 private:
  RemoteEngine remote_;
  std::optional<BlockRequest> request_;
  bool was_released_ = false;
};

/// One agent's engine, and its connections by agent name. Any thread may use it. The calls throw
/// Error.
class Backend {
 public:
  Backend(const std::string& agent, const Parameters& parameters, WarningHandler warn);

  /// For add_agent() on a peer.
  const std::string& connection_info() const { return connection_info_; }
  void add_agent(const std::string& agent, std::string_view connection_info);
  void remove_agent(const std::string& agent);
  RemoteEngine remote_for(const std::string& agent);

  Registration register_memory(std::uintptr_t address, std::size_t bytes);
  Memory add_remote_memory(const std::string& agent, std::uintptr_t address,
                           std::string_view descriptor);

  /// It does not wait for the peer's answer. A failure that comes later is a warning.
  TransferStatus notify(const std::string& agent, std::string_view text);
  /// Pairs of the sender's name and the text.
  std::vector<std::pair<std::string, std::string>> take_notifications();

 private:
  void report_lost_notifications();

  const WarningHandler warn_;
  TransferEngine engine_;
  const std::string connection_info_;
  std::mutex mutex_;
  std::map<std::string, RemoteEngine> agents_;
  bool has_new_memory_ = false;  ///< That the connection to this agent itself does not know.
  std::deque<std::pair<std::string, BlockRequest>> unanswered_;
};

inline std::string to_blob(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace gpuwire::nixl
