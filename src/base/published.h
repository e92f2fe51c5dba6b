#pragma once

#include <atomic>
#include <memory>
#include <thread>

namespace gpuwire::detail {

/// A shared object that one thread at a time replaces, and that others get without waiting.
template <class T>
class Published {
 public:
  std::shared_ptr<T> get() const {
    // Pairs with set(): either it sees this reader, or this reader sees its new slot.
    ++readers_;
    std::shared_ptr<T> value = slots_[current_];
    --readers_;
    return value;
  }

  void set(std::shared_ptr<T> value) {
    const int old = current_;
    slots_[1 - old] = std::move(value);
    current_ = 1 - old;
    while (readers_ != 0) std::this_thread::yield();
    slots_[old].reset();
  }

 private:
  std::shared_ptr<T> slots_[2];
  std::atomic<int> current_{0};
  mutable std::atomic<int> readers_{0};
};

}  // namespace gpuwire::detail
