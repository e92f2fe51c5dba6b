#include "transfer/notification_sender.h"

#include "transfer/protocol.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostReservedWeight = std::size_t{64} << 20;
/// Within what a link holds without allocating.
constexpr std::size_t kMostUnacknowledgedWeight = std::size_t{48} << 10;
/// How long flush() waits for a target that answers nothing.
constexpr Duration kFlushPatience = 1s;

}  // namespace

class NotificationSender::Copy final : public Item {
 public:
  explicit Copy(std::string_view original) : text(original) {}
  void on_notified(TransferStatus /*status*/) override { delete this; }

  const std::string text;
};

bool NotificationSender::reserve(Item& item, std::uint64_t registration, std::string_view text) {
  item.sender_ = this;
  item.registration_ = registration;
  item.text_ = text;
  item.weight_ = notification_weight(text.size());
  if (reserved_.fetch_add(item.weight_) < kMostReservedWeight) return true;
  release(item);
  return false;
}

void NotificationSender::flush() {
  control_.call([this] {
    is_flushing_ = true;
    on_resume();
  });
  for (std::size_t left = queued_; left != 0; left = queued_) {
    if (!progress_.wait_until(deadline_after(kFlushPatience), [&] { return queued_ < left; }))
      return;
  }
}

void NotificationSender::enqueue(Item& item) {
  ++queued_;
  if (failure_ != TransferStatus::done) return end(item, failure_);
  unsent_.push(item);
  send_more();
}

void NotificationSender::send_more() {
  while (is_paused_ && !unsent_.empty()) copies_.push(detach(unsent_.pop()));
  for (Fifo<Item>* queue : {&copies_, &unsent_}) {
    while (!is_paused_ && !queue->empty() && unacknowledged_weight_ < kMostUnacknowledgedWeight) {
      Item& item = queue->pop();
      link_.send(Control::notify, item.registration_, item.text_);
      unacknowledged_weight_ += item.weight_;
      unacknowledged_.push(item);
    }
  }
}

NotificationSender::Item& NotificationSender::detach(Item& item) {
  auto* const copy = new Copy(item.text_);
  copy->registration_ = item.registration_;
  copy->text_ = copy->text;
  copy->weight_ = std::exchange(item.weight_, 0);
  copy->is_copy_ = true;
  item.on_notified(TransferStatus::done);
  return *copy;
}

void NotificationSender::on_acknowledged(bool pauses) {
  if (unacknowledged_.empty()) MessageReader::refuse();
  Item& item = unacknowledged_.pop();
  unacknowledged_weight_ -= item.weight_;
  end(item, TransferStatus::done);
  is_paused_ = pauses && !is_flushing_;
  send_more();
}

void NotificationSender::on_resume() {
  is_paused_ = false;
  send_more();
}

std::size_t NotificationSender::fail_all(TransferStatus status) {
  failure_ = status;
  std::size_t lost = 0;
  for (Fifo<Item>* queue : {&unacknowledged_, &copies_, &unsent_}) {
    while (!queue->empty()) {
      lost += queue->front().is_copy_ ? 1 : 0;
      end(queue->pop(), status);
    }
  }
  return lost;
}

void NotificationSender::end(Item& item, TransferStatus status) {
  release(item);
  --queued_;
  progress_.notify();
  item.on_notified(status);
}

}  // namespace gpuwire::detail
