#pragma once

// The description of a reorder method, and what follows from it for a stage. The descriptions
// themselves are in src/protocols, one to a folder.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/export.h"
#include "config/sample_types.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

class Fields;
class HeaderWriter;
class MethodChecker;
class Protocol;
struct ProtocolContext;
struct SentStream;

constexpr std::size_t kMaxAxes = 8;
constexpr std::size_t kMaxAxisFields = 16;

struct BatchAxis {
  std::string name;
  std::uint64_t length = 0;
  // What packets have on an axis after time: the values listed, or else `base` and its steps.
  std::vector<std::uint64_t> values{};
  std::uint64_t base = 0;
  Ratio step{};

  std::uint64_t value_at(std::uint64_t index) const {
    return values.empty() ? base + index * step.numerator / step.denominator : values[index];
  }
};

enum class SlotFill {
  packet,  ///< One packet fills a slot.
  pieces,  ///< Several do, each at its own offset.
  frame,   ///< One does, but the slots are cuts through one run of bytes, and the last is shorter.
};

/// How the kernel spreads one flow over several queues: by the sum of some fields, modulo the
/// number of queues. The method must then place packets rightly in whatever order the queues are
/// read.
struct Spreading {
  struct Field {
    BitField bits;                      ///< Only its lowest 32 bits count.
    std::optional<BitField> only_if{};  ///< Bits of one byte, of which one must be set.
  };

  /// For a counter that rises by one. The kernel steers a GSO or GRO train of up to 64 packets as
  /// one, so that many go to each queue in turn.
  static Spreading by_counter(BitField counter);
  /// For a time that rises in steps of any size. Its finest field counts.
  static Spreading by_time(const std::vector<AxisField>& fields);
  /// For sources whose own packets must stay in order. `id` tells them apart.
  static Spreading by_source(const Field& id, std::size_t sources, const ReorderConfig& stage);

  bool uses_rss() const { return fields.empty() && !is_random; }

  std::vector<Field> fields;
  bool is_hashed = false;  ///< The sum is hashed first.
  /// Any packet goes to any queue, and the stage reads them in the order of the kernel's stamps.
  bool is_random = false;
};

/// What a stage's keys say about its batches, before any packet has come. Working it out is safe
/// for a config that is not valid.
struct MethodShape {
  std::vector<BatchAxis> axes;  ///< Time first. For SlotFill::frame, the most packets in a frame.
  SlotFill fill = SlotFill::packet;
  std::optional<std::uint32_t> slot_bytes{};  ///< Empty if `packet_size` or the packets decide.
  std::uint32_t frame_bytes = 0;              ///< With SlotFill::frame.
  std::uint32_t frame_rows = 0;               ///< Likewise, if the config gives a height.
  const char* size_key = nullptr;  ///< The method's key that gives slot_bytes or frame_bytes.
  /// How many time indices pass before the sender's counter repeats, or 0 if it never does.
  double counter_cycle = 0;
  double indices_per_second = 0;          ///< 0 if the keys do not say.
  double samples_per_second = 0;          ///< Of each source. 0 if the keys do not say.
  const AxisConfig* time_axis = nullptr;  ///< If the config lists the axes. It points into that.
  std::vector<BitField> fields{};         ///< The header fields that the config names.
  Spreading spreading{};
};

/// A stream for benchmarks and tests to send. A method rounds the sizes to ones that it can carry.
struct ExampleStream {
  std::uint32_t sample_bytes = 0;  ///< In a packet.
  std::uint32_t packets_per_batch = 0;
  std::uint32_t sources = 1;  ///< A method that has no axis for sources sets this to 1.
  std::optional<DataTypes> types{};
  /// How many packets a source sends in a row. The method sets it, and one queue gets them all.
  std::uint32_t packets_per_turn = 1;

  /// Makes a batch a whole number of rows of so many packets, and returns that number.
  std::uint32_t fit_to_rows(std::uint32_t packets_per_row);
  /// Empty for one source.
  std::vector<std::uint64_t> source_ids() const;
};

/// All that gpuwire knows of one way to place packets.
struct Method {
  /// What the offsets in a stage's config, and the method's own, count from.
  enum class Offsets {
    by_config,    ///< `offset_base` says.
    udp_payload,  ///< Always the UDP payload.
    any_layer,    ///< The reader finds its header in a frame and in a UDP payload alike.
  };
  /// When a stage keeps many batches open by default.
  enum class LongWindow { with_sources, with_legs, always };

  std::string_view name;
  std::string_view keys = name;  ///< The keys of the YAML's `method` that choose it.
  Offsets offsets = Offsets::udp_payload;
  bool finds_samples = true;  ///< Its header says where the samples start.
  /// Set if the stream can say what type its samples are: the type that grows most when converted.
  std::optional<SampleType> narrowest_type{};
  /// Empty if the stream can say, in which case the config's is left unset.
  std::optional<Endianness> endianness = Endianness::host;
  BitOrder bit_order = BitOrder::msb;
  /// Each cell has a sender of its own. Otherwise the cells are parts of one sender's frame.
  bool cells_are_sources = true;
  /// Each source's slots are cuts through one run of samples, which may end anywhere.
  bool is_one_run = false;
  /// A packet holds several slots, which are neighbours on the last axis.
  bool packets_span_slots = false;
  /// It is one of the two seq_ methods, whose batches are plain lists of packets.
  bool is_counter = false;
  LongWindow long_window = LongWindow::with_sources;
  const char* per_batch_key = nullptr;  ///< Its key for the time indices in a batch, if optional.
  /// What to check if most slots stay empty.
  const char* advice_on_gaps = "Check each axis's step, and that every source on it is sending";

  bool (*is_chosen)(const ReorderMethod& method);
  /// Takes its own keys from the YAML's `method`, and returns whether they choose it.
  bool (*read_keys)(Fields& methods, ReorderMethod& method) = nullptr;
  void (*fill_defaults)(ReorderMethod& method) = nullptr;
  void (*check)(const ReorderConfig& stage, MethodChecker& checker);
  MethodShape (*shape)(const ReorderConfig& stage);
  std::unique_ptr<Protocol> (*make_reader)(const ProtocolContext& context);
  /// The stream must outlive the writer.
  std::unique_ptr<HeaderWriter> (*make_writer)(const SentStream& stream);
  /// Adds what the protocol implies to a stage's types, for a stream that announces its own.
  void (*complete_types)(DataTypes& types) = nullptr;
  /// The stage, without its data_types, for a stream like those of the method's real senders.
  ReorderConfig (*example)(ExampleStream& stream) = nullptr;
};

/// The list of protocols/registry.h. The first is the one that an empty ReorderMethod stands for.
GPUWIRE_TOOLS_API std::span<const Method* const> all_methods();
GPUWIRE_TOOLS_API const Method& method_of(const ReorderConfig& stage);

/// The method's shape, with `packet_size` as the size of a slot where the method gives none.
GPUWIRE_TOOLS_API MethodShape shape_of(const ReorderConfig& stage);
/// The shape of a stream whose config lists its axes.
MethodShape shape_of_axes(const std::vector<AxisConfig>& axes);
/// The time axis, and an axis for the sources if their ids are listed.
std::vector<BatchAxis> axes_with_ids(std::uint64_t per_batch, const char* name,
                                     const std::vector<std::uint64_t>& ids);
/// Gives the axes that have no name one.
void name_axes(std::vector<AxisConfig>& axes);

/// Saturates at 2^32.
std::uint64_t slots_per_batch(const ReorderConfig& stage);

/// The bytes of a batch whose slots each get `slot_bytes` of samples from the wire.
std::uint64_t batch_bytes_of(const ReorderConfig& stage, std::uint64_t slot_bytes);

inline double to_double(const Ratio& ratio) {
  return static_cast<double>(ratio.numerator) / static_cast<double>(ratio.denominator);
}

/// The field's modulus less one.
inline std::uint64_t highest_value(const BitField& field) {
  return field.modulus ? *field.modulus - 1 : UINT64_MAX >> (64 - field.bit_width) % 64;
}

/// Where the time axis wraps, or 0 if it never does.
AxisValue modulus_of(const AxisConfig& time);

/// The lowest byte offset that a stage reads.
std::uint32_t lowest_offset(const ReorderConfig& stage);

/// Whether the stage's offsets count from the UDP payload.
inline bool counts_from_udp_payload(const ReorderConfig& stage) {
  return stage.offset_base == OffsetBase::udp_payload ||
         method_of(stage).offsets == Method::Offsets::udp_payload;
}

/// How many past batches the stage keeps. 0 if it gives `history` in seconds, and no rate.
std::uint64_t history_batches_of(const ReorderConfig& stage);
/// Whether a Reader can attach to the stage.
inline bool is_published(const ReorderConfig& stage) {
  return !stage.publish.empty() || stage.history != 0 || stage.history_batches != 0;
}

/// About how many bytes of samples arrive in a second. 0 if the config does not say.
double bytes_per_second_of(const ReorderConfig& stage);

}  // namespace gpuwire::detail
