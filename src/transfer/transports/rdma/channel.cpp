#include "transfer/transports/rdma/channel.h"

namespace gpuwire::detail {

RdmaChannel::RdmaChannel(Resources& resources, std::shared_ptr<const RdmaEndpoint> endpoint)
    : worker(resources.workers.next()),
      spin_(resources.options.spin),
      endpoint_(std::move(endpoint)),
      queue_(std::in_place, *endpoint_) {}

void RdmaChannel::start(const std::shared_ptr<RdmaChannel>& channel) {
  channel->worker.call([&] {
    channel->worker.add(channel, channel->pair().queue.descriptor(), EventLoop::Trigger::readable);
  });
}

void RdmaChannel::close(TransferStatus status, const char* why) {
  if (!queue_) return;
  worker.remove(*this);
  queue_.reset();
  is_closed_.store(true, std::memory_order_relaxed);
  for (Fifo<RdmaChunk>* chunk_jobs : {&posted_, &waiting_}) {
    while (!chunk_jobs->empty()) {
      RdmaChunk& chunk_job = chunk_jobs->pop();
      chunk_job.owner->on_channel_closed(chunk_job, status, why);
    }
  }
}

TimePoint RdmaChannel::service() {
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
      queue_->on_completion(completion);
    }
    advance();
    if (queue_->completed() == queue_->posted()) return kNever;
    const TimePoint now = Clock::now();
    if (!found.empty()) poll_until_ = now + spin_;
    return now <= poll_until_ || completions.arm() ? kAtOnce : kNever;
  } catch (const Error& error) {
    close(TransferStatus::failed, error.what());
    return kNever;
  }
}

void RdmaChunk::run() {
  channel->enqueue(*this);
}

void RdmaChannel::connect(const QpAddress& other) {
  endpoint_->connect(*pair().pair, pair().address, other);
  pair().probe(*endpoint_);
}

void RdmaChannel::enqueue(RdmaChunk& chunk_job) {
  if (!queue_)
    return chunk_job.owner->on_channel_closed(chunk_job, TransferStatus::peer_lost,
                                              "a queue pair has failed");
  waiting_.push(chunk_job);
  poll_until_ = deadline_after(spin_);
  worker.wake(*this);
}

void RdmaChannel::advance() {
  while (!waiting_.empty()) {
    RdmaChunk& chunk_job = waiting_.front();
    chunk_job.heed_cancellation();
    queue_->post(chunk_job.load);
    if (!chunk_job.load.empty()) break;
    chunk_job.end = queue_->posted();
    posted_.push(waiting_.pop());
  }
  while (!posted_.empty() && posted_.front().end <= queue_->completed()) {
    RdmaChunk& chunk_job = posted_.pop();
    chunk_job.owner->on_chunk_ended(chunk_job);
  }
}

}  // namespace gpuwire::detail
