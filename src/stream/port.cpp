#include "stream/port.h"

#include <fmt/core.h>

namespace gpuwire::detail {
namespace {

/// The longest sleep, and so the longest that a request to stop goes unseen.
constexpr Duration kTick = 10ms;
/// A timeout waits this long for packets that have arrived but not been read.
constexpr Duration kBacklogGrace = 50ms;
/// After stop(), a sender that keeps going is listened to for this long.
constexpr Duration kDrainTime = 300ms;
constexpr Duration kStopGrace = 200ms;

}  // namespace

Port::Port(Spec spec, Notes& notes)
    : spec_(std::move(spec)),
      notes_(notes),
      home_(*spec_.receivers.front()),
      can_pause_(spec_.engine->traits().can_pause),
      grace_(kStopGrace) {}

void Port::stop_waiting() {
  impatient_ = true;
  if (can_pause_) stop();  // What it has not read is not lost.
}

void Port::stop() {
  stopping_ = true;
  spec_.engine->interrupt();
}

void Port::run() {
  notes_.guard([&] { pump(); });
  for (const auto& lane : spec_.lanes) notes_.guard([&] { lane->flush(); });
  home_.accounts().kernel.set(spec_.engine->kernel_drops());
  spec_.engine->close(notes_);
  explain();
  for (const auto& lane : spec_.lanes) lane->close();
  for (Receiver* receiver : spec_.receivers) receiver->end_input();
  home_.finish(notes_);
}

void Port::pump() {
  Lane* direct = spec_.lanes.empty() ? nullptr : spec_.lanes.front().get();
  TimePoint wake = now_ = Clock::now();
  TimePoint give_up = kNever;
  while (now_ < give_up) {
    const bool stopping = stopping_;
    if (stopping && can_pause_) return;
    if (stopping && give_up == kNever) give_up = now_ + kDrainTime;

    // With a single lane, packets that it has no room for are better left with the kernel.
    const bool has_room =
        direct != nullptr && (spec_.lanes.size() == 1 ? open(*direct) : direct->open(TimePoint{}));
    const Received got =
        spec_.engine->receive(has_room ? direct->landing() : Landing{}, stopping ? now_ : wake);
    const TimePoint received_at = now_ = Clock::now();
    for (const PacketView& view : got.packets) steer(view);
    for (const auto& lane : spec_.lanes) lane->finish_copies();
    if (got.ended || (stopping && got.drained)) return;

    const TimePoint caught_up = got.drained ? received_at : received_at - kBacklogGrace;
    wake = received_at + kTick;
    for (const auto& lane : spec_.lanes) {
      if (received_at >= lane->deadline()) lane->flush();
      wake = std::min(wake, lane->deadline());
    }
    wake = std::min(wake, tend(caught_up));
  }
}

TimePoint Port::tend(TimePoint caught_up) {
  if (now_ >= next_drop_check_) {
    home_.accounts().kernel.set(spec_.engine->kernel_drops());
    next_drop_check_ = now_ + kTick;
  }
  return home_.service(caught_up);
}

void Port::steer(const PacketView& view) {
  const Route& route = spec_.routes[spec_.table.match(view)];
  if (route.lane == nullptr) {
    home_.accounts().unmatched.add();
    if (matched_ == 0) census_.count(view);
    return;
  }
  if (route.flow_id || spec_.routes.size() == 1) {
    ++matched_;
  } else if (matched_ == 0) {
    census_.count(view);
  }

  Lane& lane = *route.lane;
  if (view.packet.size > lane.spec().pool->spec().max_packet_size) {
    lane.spec().accounts->oversize.add();
    oversize_bytes_ = std::max(oversize_bytes_, view.packet.size);
  } else if (open(lane)) {
    lane.append(view, route.flow_id, now_);
  } else {
    lane.spec().accounts->no_buffer.add();
  }
}

bool Port::open(Lane& lane) {
  if (lane.open(TimePoint{})) return true;
  // An application that neglects its bursts must not hold up other lanes of a live stream.
  if (!lane.spec().feeds_stage && !can_pause_ && spec_.lanes.size() > 1) return false;
  for (;;) {
    const TimePoint wake = tend(TimePoint{});
    const TimePoint start = Clock::now();
    const bool opened = lane.open(grace_ > 0ns ? std::min(wake, start + kTick) : start);
    now_ = Clock::now();
    if (impatient_) grace_ -= now_ - start;
    if (opened || grace_ <= 0ns || lane.abandoned()) return opened;
  }
}

void Port::explain() {
  if (oversize_bytes_ != 0) {
    notes_.warn(
        fmt::format("interface '{}' dropped packets of up to {} bytes as oversize; raise the "
                    "region's buf_size, "
                    "or max_payload_size",
                    spec_.name, oversize_bytes_));
  }
  const std::string traffic = census_.describe();
  if (matched_ != 0 || traffic.empty()) return;
  const std::string message = fmt::format(
      "no packet matched a flow of interface '{}'. The traffic was:{}", spec_.name, traffic);
  // A capture whose every packet was turned away has produced nothing at all.
  if (can_pause_ && !stopping_ && spec_.routes.back().lane == nullptr) {
    notes_.fail(Error(Layer::input, message, "Change rx.flows to match one of these."));
  } else {
    notes_.warn(message);
  }
}

}  // namespace gpuwire::detail
