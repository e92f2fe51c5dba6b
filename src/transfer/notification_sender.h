#pragma once

#include <atomic>
#include <string_view>

#include "base/fifo.h"
#include "base/notifier.h"
#include "gpuwire/transfer.h"
#include "peer/link.h"

namespace gpuwire::detail {

/// Sends one connection's notifications in order, and keeps those that the target has no room for.
/// Only a few are on the socket at a time, so heartbeats never wait behind the rest.
class NotificationSender {
 public:
  /// A request's notification. The request owns it, and keeps `text` until on_notified().
  class Item : public EventLoop::Job {
   public:
    /// Runs on the control thread. `done` means that the target has the notification, or that the
    /// sender has a copy of it.
    virtual void on_notified(TransferStatus status) = 0;

    Item* behind = nullptr;

   protected:
    ~Item() = default;

   private:
    friend NotificationSender;
    void run() override { sender_->enqueue(*this); }

    NotificationSender* sender_ = nullptr;
    std::uint64_t registration_ = 0;
    std::string_view text_;
    std::size_t weight_ = 0;  ///< What it has reserved.
    bool is_copy_ = false;
  };

  NotificationSender(EventLoop& control, Link& link) : control_(control), link_(link) {}
  NotificationSender(const NotificationSender&) = delete;
  NotificationSender& operator=(const NotificationSender&) = delete;
  ~NotificationSender() { fail_all(TransferStatus::peer_lost); }

  // From any thread. These do not allocate or block.

  /// Makes room for the item before its request moves any data. Returns false if there is none.
  bool reserve(Item& item, std::uint64_t registration, std::string_view text);
  /// Gives back whatever the item still has reserved.
  void release(Item& item) { reserved_ -= std::exchange(item.weight_, 0); }
  /// Sends an item that has reserved its room.
  void post(Item& item) { control_.post(item); }
  /// Whether the target has every notification that was posted.
  bool is_idle() const { return queued_ == 0; }

  /// Sends the whole backlog even to a target that is full, and waits until the target has it or
  /// stops answering. For a connection that is about to close. Not from the control thread.
  void flush();

  // From the control thread.

  void on_acknowledged(bool pauses);
  void on_resume();
  /// Ends every item, present and future. Returns how many were lost after their requests had
  /// ended.
  std::size_t fail_all(TransferStatus status);

 private:
  class Copy;

  void enqueue(Item& item);
  void send_more();
  void end(Item& item, TransferStatus status);
  /// Replaces an item that has to wait by a copy, so that its request can end.
  Item& detach(Item& item);

  EventLoop& control_;
  Link& link_;
  std::atomic<std::size_t> reserved_{0};
  std::atomic<std::size_t> queued_{0};  ///< The items in the three queues.
  Notifier progress_;
  // In the order of sending.
  Fifo<Item> unacknowledged_;
  Fifo<Item> copies_;
  Fifo<Item> unsent_;
  std::size_t unacknowledged_weight_ = 0;
  bool is_paused_ = false;
  bool is_flushing_ = false;
  TransferStatus failure_ = TransferStatus::done;
};

}  // namespace gpuwire::detail
