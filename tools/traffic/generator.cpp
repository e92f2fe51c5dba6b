#include "traffic/generator.h"

#include <thread>

namespace gpuwire::detail {
namespace {

// On a paced queue, whatever is queued at the end of a run lengthens it. In seconds:
constexpr double kLongestBurst = 0.02;
constexpr double kLongestLead = 0.04;

}  // namespace

Schedule::Schedule(const Impairment& impair) : impair_(impair), random_(impair.seed) {
  impair_.shuffle = std::max(impair_.shuffle, 1U);
  group_.reserve(2 * std::size_t{impair_.shuffle});
}

std::span<const std::uint64_t> Schedule::next_group() {
  group_.clear();
  if (impair_.shuffle == 1 && impair_.loss == 0 && impair_.duplicate == 0)
    return {&group_.emplace_back(next_++), 1};
  for (const std::uint64_t end = next_ + impair_.shuffle; next_ < end; ++next_) {
    if (random_.happens(impair_.loss)) {
      ++left_out_;
      continue;
    }
    group_.push_back(next_);
    if (random_.happens(impair_.duplicate)) {
      ++doubled_;
      group_.push_back(next_);
    }
  }
  random_.shuffle(std::span(group_));
  return group_;
}

Generator::Generator(const Traffic& traffic, Stream& stream)
    : traffic_(traffic),
      writer_(stream, traffic.section().interface_name, *traffic.section().queue_id, stopping_),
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
}

void Generator::run() {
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
