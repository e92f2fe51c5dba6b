#pragma once

#include "base/event_loop.h"
#include "base/fifo.h"

namespace gpuwire::detail {

/// Polls, on a worker, for requests that have more to do once a GPU has got somewhere.
class GpuWatch : public EventLoop::Source {
 public:
  class Item : public EventLoop::Job {
   public:
    /// Returns true once it has moved on.
    virtual bool poll_gpu() = 0;
    Item* behind = nullptr;

   protected:
    ~Item() = default;

   private:
    friend GpuWatch;
    void run() override { watch_->admit(*this); }
    GpuWatch* watch_ = nullptr;
  };

  explicit GpuWatch(EventLoop& loop) : loop_(loop) {}

  /// From any thread.
  void add(Item& item) {
    item.watch_ = this;
    loop_.post(item);
  }

 private:
  void admit(Item& item) {
    items_.push(item);
    eager_until_ = deadline_after(2ms);
    loop_.wake(*this);
  }

  TimePoint service() override {
    items_.remove_if([](Item& item) { return item.poll_gpu(); });
    if (items_.empty()) return kNever;
    return Clock::now() < eager_until_ ? kAtOnce : deadline_after(20us);
  }

  EventLoop& loop_;
  Fifo<Item> items_;
  TimePoint eager_until_;
};

}  // namespace gpuwire::detail
