#pragma once

#include <utility>

namespace gpuwire::detail {

/// A queue that allocates nothing: its items have a member `T* behind`. For one thread.
template <class T>
class Fifo {
 public:
  bool empty() const { return first_ == nullptr; }
  T& front() const { return *first_; }

  void push(T& item) {
    item.behind = nullptr;
    (empty() ? first_ : last_->behind) = &item;
    last_ = &item;
  }
  T& pop() { return *std::exchange(first_, first_->behind); }

  /// Keeps the items for which `leaves` is false. One that leaves is not touched again.
  template <class Predicate>
  void remove_if(Predicate leaves) {
    for (Fifo waiting = std::exchange(*this, {}); !waiting.empty();) {
      T& item = waiting.pop();
      if (!leaves(item)) push(item);
    }
  }

 private:
  T* first_ = nullptr;
  T* last_ = nullptr;
};

}  // namespace gpuwire::detail
