#include "transfer/transports/rdma/channel.h"

namespace gpuwire::detail {

QueuePairPoller::QueuePairPoller(Resources& resources, std::shared_ptr<const RdmaEndpoint> endpoint)
    : worker(resources.workers.next()),
      resources_(resources),
      endpoint_(std::move(endpoint)),
      queue_(std::in_place, *endpoint_) {}

void QueuePairPoller::start(const std::shared_ptr<QueuePairPoller>& end) {
  end->worker.call(
      [&] { end->worker.add(end, end->pair().queue.descriptor(), EventLoop::Trigger::readable); });
}

void QueuePairPoller::stop() {
  worker.call([this] { close(TransferStatus::stale, nullptr); });
}

void QueuePairPoller::close(TransferStatus status, const char* why) {
  if (!queue_) return;
  worker.remove(*this);
  queue_.reset();
  on_closed(status, why);
}

void QueuePairPoller::wake() {
  poll_until_ = deadline_after(resources_.options.spin);
  worker.wake(*this);
}

TimePoint QueuePairPoller::service() {
  try {
    CompletionQueue& completions = pair().queue;
    completions.take_event();
    std::array<ibv_wc, 16> room;
    const std::span<const ibv_wc> found = completions.poll(room);
    for (const ibv_wc& completion : found) {
      if (completion.status != IBV_WC_SUCCESS) {
        const bool is_lost =
            completion.status == IBV_WC_RETRY_EXC_ERR || completion.status == IBV_WC_WR_FLUSH_ERR;
        close(is_lost ? TransferStatus::peer_lost : TransferStatus::failed,
              verbs().wc_status_str(completion.status));
        return kNever;
      }
      if (completion.wr_id == SendQueue::kReceiveId) {
        on_message(completion);
        if (!queue_) return kNever;
      } else {
        queue_->on_completion(completion);
      }
    }
    const Awaits awaits = advance();
    if (awaits == Awaits::nothing) return kNever;
    const TimePoint now = Clock::now();
    if (!found.empty()) poll_until_ = now + resources_.options.spin;
    return awaits == Awaits::gpu || now <= poll_until_ || completions.arm() ? kAtOnce : kNever;
  } catch (const Error& error) {
    close(TransferStatus::failed, error.what());
    return kNever;
  }
}

void RdmaChunk::run() {
  channel->enqueue(*this);
}

void RdmaChannel::connect(const RemotePair& other) {
  endpoint_->connect(*pair().pair, pair().address, other.address);
  pair().probe(*endpoint_);
}

void RdmaChannel::enqueue(RdmaChunk& chunk_job) {
  if (!queue_)
    return chunk_job.owner->on_channel_closed(chunk_job, TransferStatus::peer_lost,
                                              "a queue pair has failed");
  waiting_.push(chunk_job);
  wake();
}

QueuePairPoller::Awaits RdmaChannel::advance() {
  while (!waiting_.empty()) {
    RdmaChunk& chunk_job = waiting_.front();
    chunk_job.heed_cancellation();
    queue_->post(chunk_job.load);
    if (!chunk_job.load.empty()) break;
    chunk_job.end = queue_->posted();
    posted_.push(waiting_.pop());
  }
  while (!posted_.empty() && posted_.front().end <= queue_->completed()) posted_.pop().complete();
  return queue_->completed() == queue_->posted() ? Awaits::nothing : Awaits::nic;
}

void RdmaChannel::on_closed(TransferStatus status, const char* why) {
  is_closed_.store(true, std::memory_order_relaxed);
  for (Fifo<RdmaChunk>* chunk_jobs : {&posted_, &waiting_}) {
    while (!chunk_jobs->empty()) {
      RdmaChunk& chunk_job = chunk_jobs->pop();
      chunk_job.owner->on_channel_closed(chunk_job, status, why != nullptr ? why : "it was closed");
    }
  }
}

}  // namespace gpuwire::detail
