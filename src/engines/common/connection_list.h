#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "gpuwire/config.h"

namespace gpuwire::detail {

/// A link's connections, from the oldest on. Each has an `id`, an atomic `heard_at` that starts as
/// 0, is_usable(), and has_left(), which says that its peer seems to want no more.
template <class Connection>
class ConnectionList {
 public:
  using List = std::vector<std::shared_ptr<Connection>>;

  /// An engine's copy. It takes a lock only when the list has changed.
  class Snapshot {
   public:
    explicit Snapshot(ConnectionList& source) : source_(source) { list_.reserve(source.most_); }

    const List& get() {
      if (source_.version_ == version_) return list_;
      const std::scoped_lock lock(source_.mutex_);
      version_ = source_.version_;
      return list_ = source_.list_;
    }

    /// The connection to send on: the one with that id, or for 0 the one that `reply_to` gives. May
    /// be null.
    Connection* choose(std::uint32_t id) {
      const bool stays = source_.reply_to_ == ReplyTo::first;
      const std::uint32_t wanted = id != 0 ? id : stays ? source_.chosen_.load() : 0;
      Connection* best = nullptr;
      for (const auto& each : get()) {
        if (!each->is_usable()) continue;
        if (each->id == wanted && (id != 0 || !each->has_left())) return each.get();
        if (best == nullptr || merit(*each, stays) > merit(*best, stays)) best = each.get();
      }
      if (id != 0 || best == nullptr) return nullptr;
      source_.chosen_ = best->id;
      return best;
    }

   private:
    /// A peer that has sent something comes before one that has not, and then the first or the
    /// last.
    static auto merit(const Connection& connection, bool prefers_first) {
      const std::int64_t heard_at = connection.heard_at;
      const std::int64_t sign = prefers_first ? -1 : 1;
      return std::tuple(heard_at != 0, !prefers_first || !connection.has_left(), sign * heard_at,
                        sign * connection.id);
    }

    ConnectionList& source_;
    std::uint64_t version_ = 0;
    List list_;
  };

  ConnectionList(std::size_t most, ReplyTo reply_to) : most_(most), reply_to_(reply_to) {}

  List copy() const {
    const std::scoped_lock lock(mutex_);
    return list_;
  }
  std::size_t size() const {
    const std::scoped_lock lock(mutex_);
    return list_.size();
  }
  void add(std::shared_ptr<Connection> connection) {
    const std::scoped_lock lock(mutex_);
    list_.push_back(std::move(connection));
    ++version_;
  }
  template <class Predicate>
  void remove_if(Predicate is_over) {
    const std::scoped_lock lock(mutex_);
    if (std::erase_if(list_, [&](auto& each) { return is_over(*each); }) != 0) ++version_;
  }

  /// The receiver calls this when data has come on a connection.
  void note_data_from(Connection& connection) {
    const std::int64_t before = connection.heard_at.load(std::memory_order_relaxed);
    if (before == 0 || (reply_to_ == ReplyTo::last && before != speakers_))
      connection.heard_at = ++speakers_;
  }

 private:
  const std::size_t most_;
  const ReplyTo reply_to_;
  std::int64_t speakers_ = 0;  ///< The latest `heard_at`. Only the receiver touches it.
  std::atomic<std::uint32_t> chosen_{
      0};  ///< The id of the connection that was last chosen by default.
  mutable std::mutex mutex_;
  List list_;
  std::atomic<std::uint64_t> version_{0};
};

}  // namespace gpuwire::detail
