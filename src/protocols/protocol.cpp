#include "protocols/protocol.h"

#include <algorithm>
#include <utility>

namespace gpuwire::detail {

void Protocol::flush() {
  const std::span<const Arrival> arrivals(arrivals_.data(), std::exchange(next_, arrivals_.data()));
  if (round_arrivals_ != nullptr) {
    const std::size_t room = round_arrivals_->capacity() - round_arrivals_->size();
    has_read_odd_packet_ |= arrivals.size() > room;
    if (!has_read_odd_packet_)
      round_arrivals_->insert(round_arrivals_->end(), arrivals.begin(), arrivals.end());
  }
  sink_.admit(arrivals);
}

void Protocol::repeat_last(std::uint32_t count, std::uint32_t cell_step) {
  Arrival piece = *--next_;
  if (next_ != arrivals_.data()) flush();
  // In the rounds of a run, the pieces count as one wide arrival.
  std::vector<Arrival>* const rounds = std::exchange(round_arrivals_, nullptr);
  has_read_odd_packet_ |=
      cell_step != 1 || rounds == nullptr || rounds->size() == rounds->capacity();
  if (!has_read_odd_packet_) rounds->emplace_back(piece).bytes *= count;
  has_wide_arrivals_ = true;
  // A run cannot open a batch, so it is tried again after the first piece.
  for (int failures = 0; count != 0;) {
    std::uint32_t taken = 0;
    if (failures < 2) {
      if (next_ != arrivals_.data()) flush();
      taken = sink_.admit({.lanes = {&piece, 1},
                           .first_round = 0,
                           .count = count,
                           .cell_step = cell_step,
                           .address_step = piece.bytes,
                           .last_arrival_ns = piece.arrival_ns,
                           .is_one_packet = true});
    }
    if (taken == 0) {
      add(piece);
      taken = 1;
      ++failures;
    }
    piece.samples += std::size_t{taken} * piece.bytes;
    piece.cell += taken * cell_step;
    piece.continues = true;
    count -= taken;
  }
  if (next_ != arrivals_.data()) flush();
  round_arrivals_ = rounds;
}

void Protocol::set_run_fields(const RunFields& fields) {
  if (fields == run_fields_) return;
  run_fields_ = fields;
  ++run_fields_version_;
  note_odd_packet();
}

void Protocol::begin_rounds(std::vector<Arrival>& arrivals) {
  arrivals.clear();
  round_arrivals_ = &arrivals;
  has_read_odd_packet_ = false;
}

std::uint32_t Protocol::take_rest_of_run(std::span<const Datagram> packets, std::uint32_t period) {
  const std::span<const Arrival> read = *round_arrivals_;
  if (has_read_odd_packet_ || read.size() != 2 * std::size_t{period}) return 0;
  const Int128 time_step = read[period].time() - read[0].time();
  ArrivalRun run{.lanes = read.subspan(period),
                 .count = static_cast<std::uint32_t>(packets.size() - read.size()),
                 .time_step = static_cast<std::uint64_t>(time_step),
                 .cell_step = read[period].cell - read[0].cell,
                 .offset_step = read[period].slot_offset - read[0].slot_offset,
                 .address_step = packets[period].data - packets[0].data,
                 .last_arrival_ns = packets.back().arrival_ns,
                 .is_wide = has_wide_arrivals_};
  if (time_step >> 63 != 0 || (run.cell_step | run.offset_step) >> 31 != 0) return 0;
  Int128 latest = 0;
  for (std::uint32_t lane = 0; lane < period; ++lane) {
    const Arrival& first = read[lane];
    const Arrival& second = run.lanes[lane];
    const auto offset = static_cast<std::size_t>(first.samples - packets[lane].data);
    if (offset >= packets[lane].size || offset < packets[lane].bytes_in_head ||
        second.samples != packets[period + lane].data + offset || second.bytes != first.bytes ||
        second.time() - first.time() != time_step || second.cell - first.cell != run.cell_step ||
        second.slot_offset - first.slot_offset != run.offset_step || first.continues ||
        second.continues || (first.idle_before | second.idle_before) != 0)
      return 0;
    latest = std::max(latest, second.time());
  }
  if (const Int128 room = format_.time.value_limit() - 1 - latest; time_step * run.count > room)
    run.count = std::min<Int128>(
        run.count, std::max<Int128>(room, 0) / std::max<Int128>(time_step, 1) * period);
  const Rounds rounds{packets.first(period), packets.subspan(period, period)};
  if (run.count == 0 || !may_skip(run, rounds)) return 0;
  run.count = sink_.admit(run);
  if (run.count != 0) skip(run, rounds);
  return run.count;
}

std::uint32_t usual_size(std::span<const std::uint32_t> sizes) {
  const auto merit = [&](std::uint32_t size) {
    return std::pair(std::count(sizes.begin(), sizes.end(), size) > 1, size);
  };
  return *std::max_element(sizes.begin(), sizes.end(),
                           [&](auto a, auto b) { return merit(a) < merit(b); });
}

}  // namespace gpuwire::detail
