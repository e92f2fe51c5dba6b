#include "support/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "config/defaults.h"
#include "config/sample_types.h"

namespace gpuwire {

std::ostream& operator<<(std::ostream& out, const ReorderCounters& c) {
  return out << "received=" << c.received << " placed=" << c.placed << " duplicate=" << c.duplicate
             << " late=" << c.late << " malformed=" << c.malformed << " overrun=" << c.overrun
             << " missing=" << c.missing << " batches=" << c.batches << " resyncs=" << c.resyncs
             << " withheld=" << c.withheld << " outside=" << c.outside << " control=" << c.control
             << " short=" << c.padded;
}

namespace test {
namespace {

/// Rounds to nearest even in a binary format with these field widths.
std::uint64_t to_format(double value, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const std::uint64_t sign = std::signbit(value) ? 1ULL << (exponent_bits + fraction_bits) : 0;
  const std::uint64_t infinity = ((1ULL << exponent_bits) - 1) << fraction_bits;
  if (std::isnan(value)) return (1ULL << (exponent_bits + fraction_bits)) - 1;
  if (value == 0 || std::isinf(value)) return sign | (value == 0 ? 0 : infinity);
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const auto units = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  // The leading one of `units` carries into the exponent field.
  return sign |
         std::min(infinity,
                  (static_cast<std::uint64_t>(exponent + bias - 1) << fraction_bits) + units);
}

/// Such as "uint" and 12, from the type's name.
std::pair<std::string, std::size_t> describe(SampleType type) {
  const std::string name(detail::kSampleTypeNames.at(static_cast<std::size_t>(type)));
  const std::size_t digits = name.find_first_of("123456789");
  return {name.substr(0, digits), std::stoul(name.substr(digits))};
}

Bytes encode(SampleType type, double value) {
  if (type == SampleType::fp16) return little_endian(to_format(value, 5, 10), 2);
  if (type == SampleType::bf16) return little_endian(to_format(value, 8, 7), 2);
  if (type == SampleType::fp32) return little_endian(to_format(value, 8, 23), 4);
  if (type == SampleType::fp64) return little_endian(to_format(value, 11, 52), 8);
  const auto [name, bits] = describe(type);
  const double span = std::ldexp(1, static_cast<int>(bits));
  const double lowest = name == "uint" ? 0 : -span / 2;
  return little_endian(
      std::isnan(value) ? 0 : std::llrint(std::clamp(value, lowest, lowest + span - 1)),
      static_cast<int>(bits / 8));
}

double from_format(std::uint64_t code, int exponent_bits, int fraction_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const auto exponent = static_cast<int>(code >> fraction_bits) % (1 << exponent_bits);
  const double fraction =
      std::ldexp(static_cast<double>(code % (1ULL << fraction_bits)), -fraction_bits);
  const double size = exponent == 2 * bias + 1 ? (fraction == 0 ? HUGE_VAL : std::nan(""))
                      : exponent == 0          ? std::ldexp(fraction, 1 - bias)
                                               : std::ldexp(1 + fraction, exponent - bias);
  return code >> (exponent_bits + fraction_bits) != 0 ? -size : size;
}

/// The number that the bits from `first` on stand for, before any offset and scale.
double read_sample(const DataTypes& types, const Bytes& input, std::size_t first) {
  const auto [name, bits] = describe(types.input_type);
  const bool is_packed = bits % 8 != 0 || name == "bfp";
  const bool low_first =
      is_packed ? types.bit_order == BitOrder::lsb : types.endianness == Endianness::host;
  std::uint64_t code = 0;
  for (std::size_t i = 0; i < bits; ++i) {
    const std::size_t at = first + i;
    const std::uint64_t bit = input[at / 8] >> (low_first ? at % 8 : 7 - at % 8) & 1;
    code |= bit << (low_first ? i : bits - 1 - i);
  }
  if (!types.levels.empty()) return types.levels.at(code);
  if (name == "fp") return bits == 16 ? from_format(code, 5, 10) : from_format(code, 8, 23);
  const bool is_negative = name != "uint" && code >> (bits - 1) != 0;
  return static_cast<double>(code) - (is_negative ? std::ldexp(1, static_cast<int>(bits)) : 0);
}

Wide size_of(Wide value) {
  return value < 0 ? -value : value;
}

Wide divide_down(Wide value, Wide by) {
  return (value - (value % by + by) % by) / by;
}

}  // namespace

Bytes convert(const std::optional<DataTypes>& types, const Bytes& input) {
  if (!types) return input;
  const auto [name, bits] = describe(types->input_type);
  std::vector<double> values;
  for (std::size_t at = 0; name == "bfp" && at + 1 + 3 * bits <= input.size(); at += 1 + 3 * bits) {
    for (std::size_t i = 0; i < 24; ++i)
      values.push_back(
          std::ldexp(read_sample(*types, input, 8 * at + 8 + i * bits), input[at] % 16));
  }
  for (std::size_t first = 0; name != "bfp" && first + bits <= input.size() * 8; first += bits)
    values.push_back(read_sample(*types, input, first));
  if (types->complex || types->swap_iq) values.resize(values.size() / 2 * 2);
  Bytes output;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double value = values[types->swap_iq ? i ^ 1 : i];
    output = std::move(output) + encode(types->output_type, (value - types->offset) * types->scale);
  }
  return output;
}

std::ostream& operator<<(std::ostream& out, const Delivered& batch) {
  out << "batch " << batch.id << " at " << batch.index
      << (batch.follows_resync ? " after a resync " : " ");
  for (const std::uint8_t present : batch.present) out << int{present};
  return out;
}

Delivered copy_of(const Batch& batch) {
  Delivered copy{batch.id(), batch.follows_resync(), Bytes(batch.slots()),
                 Bytes(batch.size_bytes()), batch.index()};
  batch.copy_present(copy.present);
  batch.copy_data(std::as_writable_bytes(std::span(copy.data)));
  return copy;
}

static ReorderConfig with_defaults(ReorderConfig config) {
  detail::fill_stage_defaults(config, std::nullopt);
  return config;
}

ReferenceReorder::ReferenceReorder(ReorderConfig config, std::int64_t rows, Wide modulus,
                                   const std::optional<ReferenceAxes>& axes)
    : config_(with_defaults(std::move(config))),
      is_counter_(!axes),
      axes_(axes.value_or(ReferenceAxes{})),
      rows_(rows),
      modulus_(modulus),
      reach_(std::max<std::int64_t>(64, 2 * rows * config_.open_batches)) {
  if (is_counter_) axes_.max_gap = std::max(axes_.max_gap, 4 * reach_);
}

Wide ReferenceReorder::batch_of(Wide index) const {
  return divide_down(index, rows_);
}

/// Rounded to the nearest.
Wide ReferenceReorder::steps_in(Wide units) const {
  return divide_down(2 * units * axes_.step_denominator + axes_.step_numerator,
                     2 * axes_.step_numerator);
}

Wide ReferenceReorder::shorter_way(Wide units) const {
  if (modulus_ == 0) return units;
  const Wide ahead = (units % modulus_ + modulus_) % modulus_;
  return 2 * ahead <= modulus_ ? ahead : ahead - modulus_;
}

Wide ReferenceReorder::index_near(Wide value, Wide near) const {
  const Wide near_value = base_ + divide_down(near * axes_.step_numerator, axes_.step_denominator);
  return steps_in(near_value + shorter_way(value - near_value) - base_);
}

/// Also chooses the base.
Wide ReferenceReorder::first_index(Wide value) {
  const Wide past_step = value * axes_.step_denominator % axes_.step_numerator;
  base_ = axes_.base.value_or(
      -divide_down(axes_.step_denominator - 2 * past_step, 2 * axes_.step_denominator));
  return steps_in(value - base_);
}

void ReferenceReorder::receive_malformed() {
  ++counters.received;
  ++counters.malformed;
}

void ReferenceReorder::receive_outside() {
  ++counters.received;
  ++counters.outside;
}

std::vector<ReferenceReorder::Sample> ReferenceReorder::early_packets() const {
  std::vector<Sample> all;
  for (const Sample& packet : first_) {
    const auto is_same = [&](const Sample& other) {
      return other.value == packet.value && other.cell == packet.cell;
    };
    if (std::none_of(all.begin(), all.end(), is_same)) all.push_back(packet);
  }
  return all;
}

std::optional<Wide> ReferenceReorder::confirmed_start() {
  const std::vector<Sample> all = early_packets();
  for (auto first = all.begin(); first != all.end(); ++first) {
    const Wide from = first_index(first->value);
    for (auto next = first + 1; next != all.end(); ++next) {
      const Wide to = index_near(next->value, from);
      if (batch_of(from) - batch_of(to) < config_.open_batches && to - from <= reach_)
        return first->value;
    }
  }
  return std::nullopt;
}

void ReferenceReorder::receive(Wide value, const Bytes& samples, std::int64_t cell) {
  if (config_.packet_size ? samples.size() > *config_.packet_size
                          : convert(config_.data_types, samples).empty())
    return receive_malformed();
  ++counters.received;
  if (highest_) return admit({value, cell, samples});
  first_.push_back({value, cell, samples});
  const std::vector<Sample> all = early_packets();
  const bool size_is_clear =
      config_.packet_size || (all.size() > 1 && all[0].bytes.size() == all[1].bytes.size());
  if (all.size() == 8 || (size_is_clear && confirmed_start())) start();
}

void ReferenceReorder::end_push() {
  if (rows_ * cells() == 1) start();
}

void ReferenceReorder::start() {
  if (first_.empty()) return;
  std::map<std::size_t, int> sizes;
  for (const Sample& packet : early_packets()) ++sizes[packet.bytes.size()];
  std::size_t size = sizes.rbegin()->first;
  for (const auto& [each, count] : sizes) size = count > 1 ? each : size;
  if (!config_.packet_size) config_.packet_size = size;
  restart(confirmed_start().value_or(first_[0].value));
  for (const Sample& packet : std::exchange(first_, {})) {
    if (packet.bytes.size() > *config_.packet_size) {
      ++counters.malformed;
    } else {
      admit(packet);
    }
  }
}

void ReferenceReorder::admit(const Sample& packet) {
  Wide index = index_near(packet.value, *highest_);
  const auto is_in_reach = [&](Wide of) {
    return index - of >= -reach_ && index - of <= std::min(reach_, axes_.max_gap);
  };
  if (early_) {
    const Wide other = index_near(packet.value, early_->second);
    if (size_of(other - early_->second) < size_of(index - *highest_)) index = other;
  }
  if (!is_in_reach(*highest_) && !(early_ && is_in_reach(early_->second))) return hold(packet);
  dismiss();
  place(packet, index);
  place_early();
}

void ReferenceReorder::dismiss() {
  counters.late += held_.size();
  held_.clear();
}

void ReferenceReorder::hold(const Sample& packet) {
  if (!held_.empty()) {
    const Wide apart = size_of(steps_in(shorter_way(packet.value - held_.back().value)));
    if (apart == 0 && packet.cell == held_.back().cell) {
      ++counters.late;
      return;
    }
    if (apart > std::max<Wide>(reach_, 1024)) dismiss();
  }
  held_.push_back(packet);
  const Wide first = held_[0].value;
  const Wide jump = index_near(first, *highest_) - *highest_;
  const bool is_near_zero =
      modulus_ != 0 && first * axes_.step_denominator < reach_ * axes_.step_numerator;
  const bool restarted = jump < 0 || jump > axes_.max_gap || placed_.size() == 1 ||
                         (is_near_zero && jump > std::max<Wide>(1024, 2 * reach_));
  if (held_.size() < (restarted ? 8U : 2U)) return;
  if (restarted) restart(first);
  Wide near = *highest_ + (restarted ? 0 : jump);
  for (const Sample& each : std::exchange(held_, {})) {
    const std::uint64_t resyncs = counters.resyncs;
    const Wide index = index_near(each.value, near);
    place(each, index);
    place_early();
    near = counters.resyncs == resyncs ? std::max(near, index) : *highest_;
  }
}

void ReferenceReorder::restart(Wide value) {
  if (highest_) {
    end_epoch();
    ++counters.resyncs;
    resynced_ = true;
  }
  highest_ = first_index(value);
  oldest_ = batch_of(*highest_);
  delivered_ = false;
  stale_.clear();
}

void ReferenceReorder::move_window_to(Wide batch) {
  while (batch >= oldest_ + config_.open_batches) {
    if (open_.empty()) {
      oldest_ = batch - config_.open_batches + 1;
    } else {
      deliver_oldest();
    }
  }
  deliver_full();
}

void ReferenceReorder::place_early() {
  if (!early_ || batch_of(early_->second) >= oldest_ + config_.open_batches) return;
  const auto [packet, index] = *std::exchange(early_, std::nullopt);
  place(packet, index);
}

void ReferenceReorder::place(const Sample& packet, Wide index) {
  const Wide batch = batch_of(index);
  if (early_ && batch >= oldest_ + config_.open_batches) {
    if (index == early_->second && packet.cell == early_->first.cell) {
      ++counters.duplicate;
      return;
    }
    move_window_to(std::min(batch, batch_of(early_->second)));
    place_early();
  }
  if (batch >= oldest_ + config_.open_batches) {
    early_ = {packet, index};
    return;
  }

  const bool advances = index > *highest_;
  highest_ = std::max(*highest_, index);
  if (!delivered_ && batch_of(*highest_) - batch < config_.open_batches)
    oldest_ = std::min(oldest_, batch);
  const std::int64_t slot = axes_.first_slots[packet.cell] +
                            static_cast<std::int64_t>(index - batch * rows_) * axes_.row_stride;
  if (batch >= oldest_ && open_[batch].emplace(slot, packet.bytes).second) {
    ++counters.placed;
    counters.padded += packet.bytes.size() < *config_.packet_size ? 1 : 0;
    placed_.push_back(index * cells() + packet.cell);
    stale_.clear();
    return deliver_full();
  }
  if (advances) {
    stale_.clear();
  } else if (stale_.empty() || stale_.back() != std::pair(index, packet.cell)) {
    stale_.emplace_back(index, packet.cell);
  }
  if (std::ssize(stale_) > std::max<std::int64_t>(16, rows_ * cells() * 3 / 2)) {
    restart(packet.value);
    return place(packet, *highest_);
  }
  ++(batch < oldest_ ? counters.late : counters.duplicate);
}

void ReferenceReorder::deliver_full() {
  while (open_.contains(oldest_) && std::ssize(open_[oldest_]) == rows_ * cells()) deliver_oldest();
}

void ReferenceReorder::deliver_oldest() {
  const Wide number = oldest_++;
  const std::int64_t slots = rows_ * cells();
  const auto batch = open_.extract(number);
  if (!batch) return;
  if (!delivered_ && last_id_ && is_counter_) id_shift_ = *last_id_ + 1 - number;
  delivered_ = true;
  last_id_ = number + id_shift_;
  if (config_.missing_action == MissingAction::drop && std::ssize(batch.mapped()) < slots) {
    ++counters.withheld;
    return;
  }
  const std::size_t size = convert(config_.data_types, Bytes(*config_.packet_size)).size();
  Delivered out{static_cast<std::int64_t>(*last_id_), resynced_, Bytes(slots), Bytes(slots * size),
                static_cast<std::int64_t>(number * rows_)};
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
  if (early_) oldest_ = batch_of(early_->second);
  place_early();
  while (!open_.empty()) deliver_oldest();
  if (placed_.empty()) return;
  const auto [low, high] = std::minmax_element(placed_.begin(), placed_.end());
  counters.missing += static_cast<std::uint64_t>(*high - *low + 1) - placed_.size();
  placed_.clear();
}

void ReferenceReorder::finish() {
  start();
  dismiss();
  end_epoch();
}

}  // namespace test
}  // namespace gpuwire
