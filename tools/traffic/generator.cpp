#include "traffic/generator.h"

#include <thread>

namespace gpuwire::detail {
namespace {

// On a paced queue, whatever is queued at the end of a run lengthens it. In seconds:
constexpr double kLongestBurst = 0.02;
constexpr double kLongestLead = 0.04;

/// Ends a call of the sender.
struct Stopped : std::exception {};

}  // namespace

Generator::Generator(const Traffic& traffic, Stream& stream, const Config& config)
    : traffic_(traffic),
      writer_(stream, traffic.section().interface_name, *traffic.section().queue_id,
              [this] { return stopping_.load(); }),
      schedule_(traffic.section().impair),
      burst_packets_(traffic.section().batch_size.value_or(UINT32_MAX)) {
  const BenchTx& section = traffic.section();
  const QueueConfig& queue = writer_.config();
  if (queue.pacing_mbps != 0) seconds_per_packet_ = traffic.frame_size() * 8e-6 / queue.pacing_mbps;
  // A period relies on full bursts, so that each buffer keeps its payload.
  if (queue.pacing_mbps != 0 && section.payload_period == 0) {
    burst_packets_ = static_cast<std::size_t>(
        std::clamp(kLongestBurst / seconds_per_packet_, 1.0, static_cast<double>(burst_packets_)));
  }
  const std::optional<Config> sending = traffic.config_for_sender(config);
  if (!sending) return;
  SenderOptions options{.stage = traffic.stage()->name,
                        .through = StreamQueue{&stream, section.interface_name, *section.queue_id},
                        .rate_gbps = 0,
                        .impair = section.impair,
                        .on_wait = [this] {
                          if (stopping_) throw Stopped();
                        }};
  sender_.emplace(*sending, options);
  ReorderConfig stage = *traffic.stage();
  stage.packet_size = stage.packet_size.value_or(section.payload_size);
  const SentStream sent(stage);
  const bool is_complex = sent.types && sent.types->complex;
  batch_shape_ = {
      static_cast<std::int64_t>(samples_in(sent.types, sent.message_bytes) * sent.grid.slots())};
  batch_.resize(batch_shape_[0]);
  Random random(section.impair.seed);
  for (std::byte& value : batch_) value = static_cast<std::byte>(random.next() % 2);
  if (is_complex) batch_shape_ = {batch_shape_[0] / 2, 2};
}

void Generator::send_batches() {
  try {
    while (!stopping_) sender_->send({batch_.data(), {}, batch_shape_});
  } catch (const Stopped&) {
    // The stream sends what is queued.
  }
  sender_->cancel();
}

void Generator::run() {
  if (sender_) return send_batches();
  start_ = Clock::now();
  while (!stopping_) {
    for (const std::uint64_t number : schedule_.next_group()) {
      if (!add(number)) return;
    }
  }
  if (writer_.size() != 0) send();
}

bool Generator::add(std::uint64_t number) {
  std::byte* buffer = writer_.add(traffic_.packet_size());
  if (buffer == nullptr) return false;
  if (writer_.size() == 1 && traffic_.section().payload_period != 0 && writer_.is_in_place()) {
    repeats_ = std::count(filled_.begin(), filled_.end(), buffer) != 0;
    if (!repeats_) filled_.push_back(buffer);
  }
  traffic_.write(number, buffer, repeats_);
  if (writer_.is_full() || writer_.size() == burst_packets_) send();
  return true;
}

void Generator::send() {
  queued_ += writer_.size();
  writer_.burst().set_remote_port(traffic_.section().remote_port);
  writer_.send();
  const TimePoint resume =
      start_ + from_seconds(static_cast<double>(queued_) * seconds_per_packet_ - kLongestLead);
  while (!stopping_ && Clock::now() < resume) {
    std::this_thread::sleep_until(std::min(resume, deadline_after(20ms)));
  }
}

}  // namespace gpuwire::detail
