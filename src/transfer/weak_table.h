#pragma once

#include <map>
#include <memory>

namespace gpuwire::detail {

/// Finds objects that others own, and forgets those that have gone.
template <class Key, class T>
class WeakTable {
 public:
  std::shared_ptr<T> find(const Key& key) const {
    const auto found = entries_.find(key);
    return found != entries_.end() ? found->second.lock() : nullptr;
  }

  void put(const Key& key, const std::shared_ptr<T>& object) {
    // Only when the table has doubled, so that adding costs the same among any number.
    if (entries_.size() >= 2 * size_at_pruning_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      size_at_pruning_ = entries_.size();
    }
    entries_[key] = object;
  }

 private:
  std::map<Key, std::weak_ptr<T>> entries_;
  std::size_t size_at_pruning_ = 0;
};

}  // namespace gpuwire::detail
