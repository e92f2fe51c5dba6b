#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace gpuwire::detail {

/// A link's connections, from the oldest on. Each has an `id` and is_usable().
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

    /// The connection to send on. For `id` 0, the one that last received data, or else the newest.
    /// May be null.
    Connection* choose(std::uint32_t id) {
      const std::uint32_t wanted =
          id != 0 ? id : source_.last_heard.load(std::memory_order_relaxed);
      Connection* newest = nullptr;
      for (const auto& connection : get()) {
        if (!connection->is_usable()) continue;
        if (connection->id == wanted) return connection.get();
        newest = connection.get();
      }
      return id == 0 ? newest : nullptr;
    }

   private:
    ConnectionList& source_;
    std::uint64_t version_ = 0;
    List list_;
  };

  explicit ConnectionList(std::size_t most) : most_(most) {}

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

  std::atomic<std::uint32_t> last_heard{0};  ///< A connection's id.

 private:
  const std::size_t most_;
  mutable std::mutex mutex_;
  List list_;
  std::atomic<std::uint64_t> version_{0};
};

}  // namespace gpuwire::detail
