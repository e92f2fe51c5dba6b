#include "support/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gpuwire {

std::ostream& operator<<(std::ostream& out, const ReorderCounters& c) {
  return out << "received=" << c.received << " placed=" << c.placed << " duplicate=" << c.duplicate
             << " late=" << c.late << " malformed=" << c.malformed << " overrun=" << c.overrun
             << " missing=" << c.missing << " batches=" << c.batches << " resyncs=" << c.resyncs
             << " withheld=" << c.withheld;
}

namespace test {
namespace {

/// Rounds to nearest even in a binary format with these field widths.
std::uint64_t to_format(double value, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const std::uint64_t sign = std::signbit(value) ? 1ULL << (exponent_bits + fraction_bits) : 0;
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const auto units = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  const std::uint64_t infinity = ((1ULL << exponent_bits) - 1) << fraction_bits;
  // The leading one of `units` carries into the exponent field.
  return sign |
         std::min(infinity,
                  (static_cast<std::uint64_t>(exponent + bias - 1) << fraction_bits) + units);
}

Bytes encode(SampleType type, double value) {
  if (type == SampleType::fp16) return little_endian(to_format(value, 5, 10), 2);
  if (type == SampleType::bf16) return little_endian(to_format(value, 8, 7), 2);
  if (type == SampleType::fp32) return little_endian(to_format(value, 8, 23), 4);
  if (type == SampleType::fp64) return little_endian(std::bit_cast<std::uint64_t>(value), 8);
  return little_endian(std::llrint(std::clamp(value, -2147483648.0, 2147483647.0)), 4);
}

Wide size_of(Wide value) {
  return value < 0 ? -value : value;
}

}  // namespace

Bytes convert(const std::optional<DataTypes>& types, const Bytes& input) {
  if (!types) return input;
  static const std::map<SampleType, std::size_t> kBits{
      {SampleType::int4, 4},   {SampleType::int8, 8},   {SampleType::uint8, 8},
      {SampleType::int12, 12}, {SampleType::int16, 16}, {SampleType::int32, 32}};
  const std::size_t bits = kBits.at(types->input_type);
  const bool little = bits >= 16 && types->endianness == Endianness::host;
  Bytes output;
  for (std::size_t first = 0; first + bits <= input.size() * 8; first += bits) {
    std::int64_t value = 0;
    for (std::size_t i = 0; i < bits; ++i) {
      const std::size_t byte = little ? (first + bits - 1 - i) / 8 : (first + i) / 8;
      value = value * 2 + (input[byte] >> (7 - (first + i) % 8) & 1);
    }
    if (types->input_type != SampleType::uint8 && value >= 1LL << (bits - 1)) value -= 1LL << bits;
    output =
        std::move(output) + encode(types->output_type, static_cast<double>(value) * types->scale);
  }
  return output;
}

std::ostream& operator<<(std::ostream& out, const Delivered& batch) {
  out << "batch " << batch.id << (batch.follows_resync ? " after a resync " : " ");
  for (const std::uint8_t present : batch.present) out << int{present};
  return out;
}

Delivered copy_of(const Batch& batch) {
  Delivered copy{batch.id(), batch.follows_resync(), Bytes(batch.slots()),
                 Bytes(batch.size_bytes())};
  batch.copy_present(copy.present);
  batch.copy_data(std::as_writable_bytes(std::span(copy.data)));
  return copy;
}

ReferenceReorder::ReferenceReorder(ReorderConfig config, std::int64_t slots, Wide modulus)
    : config_(std::move(config)),
      slots_(slots),
      modulus_(modulus),
      reach_(std::max<std::int64_t>(64, 2 * slots * config_.open_batches)) {}

Wide ReferenceReorder::batch_of(Wide position) const {
  return (position - (position % slots_ + slots_) % slots_) / slots_;
}

Wide ReferenceReorder::nearest(Wide raw, Wide to) const {
  const Wide ahead = ((raw - to) % modulus_ + modulus_) % modulus_;
  return to + (2 * ahead <= modulus_ ? ahead : ahead - modulus_);
}

void ReferenceReorder::receive_malformed() {
  ++counters.received;
  ++counters.malformed;
}

void ReferenceReorder::receive(Wide raw, const Bytes& samples) {
  if (!config_.packet_size && !convert(config_.data_types, samples).empty()) {
    config_.packet_size = samples.size();
  }
  if (!config_.packet_size || samples.size() > *config_.packet_size) return receive_malformed();
  ++counters.received;
  if (!highest_) restart(raw);
  if (size_of(nearest(raw, *highest_) - *highest_) > reach_) return hold({raw, samples});
  dismiss();
  place({raw, samples});
}

void ReferenceReorder::dismiss() {
  counters.late += held_.size();
  held_.clear();
}

void ReferenceReorder::hold(const Held& packet) {
  if (!held_.empty()) {
    const Wide apart = size_of(nearest(packet.first, held_.back().first) - held_.back().first);
    if (apart == 0) {
      ++counters.late;
      return;
    }
    if (apart > std::max<Wide>(reach_, 1024)) dismiss();
  }
  held_.push_back(packet);
  const Wide first = held_[0].first;
  const Wide jump = nearest(first, *highest_) - *highest_;
  const bool restarted = jump < 0 || jump > std::max<Wide>(1 << 20, 4 * reach_) ||
                         placed_.size() == 1 ||
                         (first < reach_ && jump > std::max<Wide>(1024, 2 * reach_));
  if (held_.size() < (restarted ? 8U : 2U)) return;
  if (restarted) restart(first);
  for (const Held& each : held_) place(each);
  held_.clear();
}

void ReferenceReorder::restart(Wide raw) {
  if (highest_) {
    end_epoch();
    ++counters.resyncs;
    resynced_ = true;
  }
  highest_ = raw;
  oldest_ = batch_of(raw);
  delivered_ = false;
  stale_.clear();
}

void ReferenceReorder::place(const Held& packet) {
  const Wide position = nearest(packet.first, *highest_);
  const Wide batch = batch_of(position);
  const auto slot = static_cast<std::int64_t>(position - batch * slots_);
  const bool advances = position > *highest_;
  highest_ = std::max(*highest_, position);
  if (!delivered_ && batch_of(*highest_) - batch < config_.open_batches)
    oldest_ = std::min(oldest_, batch);
  while (batch >= oldest_ + config_.open_batches) {
    if (open_.empty()) {
      oldest_ = batch - config_.open_batches + 1;
    } else {
      deliver_oldest();
    }
  }
  deliver_full();

  if (batch >= oldest_ && open_[batch].emplace(slot, packet.second).second) {
    ++counters.placed;
    placed_.push_back(position);
    stale_.clear();
    return deliver_full();
  }
  if (advances) {
    stale_.clear();
  } else if (stale_.empty() || stale_.back() != packet.first) {
    stale_.push_back(packet.first);
  }
  if (std::ssize(stale_) > std::max<std::int64_t>(16, slots_ * 3 / 2)) {
    restart(packet.first);
    return place(packet);
  }
  ++(batch < oldest_ ? counters.late : counters.duplicate);
}

void ReferenceReorder::deliver_full() {
  while (open_.contains(oldest_) && std::ssize(open_[oldest_]) == slots_) deliver_oldest();
}

void ReferenceReorder::deliver_oldest() {
  const Wide number = oldest_++;
  const auto batch = open_.extract(number);
  if (!batch) return;
  if (!delivered_ && last_id_) id_shift_ = *last_id_ + 1 - number;
  delivered_ = true;
  last_id_ = number + id_shift_;
  if (config_.missing_action == MissingAction::drop && std::ssize(batch.mapped()) < slots_) {
    ++counters.withheld;
    return;
  }
  const std::size_t size = convert(config_.data_types, Bytes(*config_.packet_size)).size();
  Delivered out{static_cast<std::int64_t>(*last_id_), resynced_, Bytes(slots_),
                Bytes(slots_ * size)};
  for (const auto& [slot, samples] : batch.mapped()) {
    const Bytes converted = convert(config_.data_types, samples);
    std::copy(converted.begin(), converted.end(), &out.data[slot * size]);
    out.present[slot] = 1;
  }
  batches.push_back(out);
  ++counters.batches;
  resynced_ = false;
}

void ReferenceReorder::end_epoch() {
  while (!open_.empty()) deliver_oldest();
  if (placed_.empty()) return;
  const auto [low, high] = std::minmax_element(placed_.begin(), placed_.end());
  counters.missing += static_cast<std::uint64_t>(*high - *low + 1) - placed_.size();
  placed_.clear();
}

void ReferenceReorder::finish() {
  dismiss();
  end_epoch();
}

}  // namespace test
}  // namespace gpuwire
