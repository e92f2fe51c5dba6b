#pragma once

#include <mutex>
#include <unordered_set>

#include "base/clock.h"

namespace gpuwire::detail {

/// Looks at every request of an engine from time to time, since its owner may never do so.
class Supervisor {
 public:
  class Item {
   public:
    /// Ends the request if a GPU has finished it, or if it is late. From any thread, at any time.
    virtual void supervise(TimePoint now) = 0;

   protected:
    ~Item() = default;
  };

  void add(Item& item) {
    const std::scoped_lock lock(mutex_);
    items_.insert(&item);
  }
  void remove(Item& item) {
    const std::scoped_lock lock(mutex_);
    items_.erase(&item);
  }
  /// Returns how many there are.
  std::size_t sweep(TimePoint now) {
    const std::scoped_lock lock(mutex_);
    for (Item* item : items_) item->supervise(now);
    return items_.size();
  }

 private:
  std::mutex mutex_;
  std::unordered_set<Item*> items_;
};

}  // namespace gpuwire::detail
