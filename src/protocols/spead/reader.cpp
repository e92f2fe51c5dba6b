#include "protocols/spead/spead.h"

#include <bit>
#include <numeric>

#include "protocols/cell_lookup.h"
#include "protocols/header_fields.h"
#include "protocols/spead/descriptors.h"
#include "protocols/spead/heaps.h"
#include "protocols/spead/pattern.h"

namespace gpuwire::detail {
namespace {

constexpr RejectReason kSpeadInvalid{
    &ReorderCounters::malformed,
    "were malformed: they are not SPEAD, or their lengths do not fit the packet and the heap"};
constexpr RejectReason kSpeadOtherLength{
    &ReorderCounters::malformed,
    "were malformed: their heaps have {0} bytes of data, and heap_bytes is {1}"};
constexpr RejectReason kSpeadLacksItem{&ReorderCounters::malformed,
                                       "were malformed: their heaps have the length of heap_bytes, "
                                       "but no immediate item {0:#x}. Check "
                                       "that axis's item; its value must fit in an item pointer"};
constexpr RejectReason kSpeadNeverKnown{
    &ReorderCounters::late,
    "were late: the packet with their heap's item pointers was lost, or came too long after them"};
constexpr RejectReason kSpeadSharedCount{
    &ReorderCounters::malformed,
    "were malformed: two heaps had the count {0} at once, so they could be of either. Give each "
    "sender its own heap counts, or have them repeat their item pointers"};

constexpr RejectReason kSpeadTwoItems{
    &ReorderCounters::malformed,
    "were malformed: items {0:#x} and {1:#x} of their heaps both have the length of heap_bytes. "
    "Choose one with item, or make heap_bytes the length of all"};
constexpr RejectReason kSpeadNoType{
    &ReorderCounters::malformed,
    "were malformed: no descriptor had given item {0:#x} a type that can be converted, and that "
    "fits heap_bytes. Give input_type"};
constexpr RejectReason kSpeadOtherOrder{
    &ReorderCounters::malformed,
    "were malformed: the descriptor of item {0:#x} gives the other byte order. Correct endianness, "
    "or leave it out"};

constexpr std::uint64_t kAbsentItem = UINT64_MAX;
/// Leaves half of the hold area for what the window holds, and for what is on its way out.
constexpr std::uint64_t kMostWaitingBytes = 16 << 20;
constexpr std::uint32_t kWaitingOverhead = 512;

/// The immediate items of one packet that matter here.
struct SpeadPacket {
  std::array<std::uint64_t, kSpeadPayloadLength + 1> standard{kAbsentItem, kAbsentItem, kAbsentItem,
                                                              kAbsentItem, kAbsentItem};
  std::array<std::uint64_t, kMaxAxes> values;
  std::uint32_t axes_found = 0;  ///< A bit for each.
  bool has_own_pointers = false;
  bool has_arrays = false;
  bool has_metadata = false;  ///< A descriptor, or stream control.

  std::uint64_t heap_count() const { return standard[kSpeadHeapCount]; }
  std::uint64_t heap_length() const { return standard[kSpeadHeapLength]; }
  std::uint64_t offset() const { return standard[kSpeadPayloadOffset]; }
  std::uint64_t bytes() const { return standard[kSpeadPayloadLength]; }
};

class SpeadProtocol final : public Protocol {
 public:
  explicit SpeadProtocol(const Context& context)
      : Protocol(context),
        cells_(context.config.method.spead->axes, format_),
        heap_bytes_(format_.slot_bytes),
        samples_item_(context.config.method.spead->item),
        configured_modulus_(format_.time.modulus),
        table_(format_.grid.cells),
        unlisted_(std::bit_ceil(std::max(1024U, 2 * format_.grid.cells))) {
    for (const AxisConfig& axis : context.config.method.spead->axes) {
      if (axis.item == kSpeadHeapCount) count_axis_ = items_.size();
      items_.push_back(*axis.item);
    }
  }

  std::uint32_t header_bytes() const override { return SpeadPointers::kMostHeaderBytes; }
  std::uint32_t usual_header_bytes() const override { return 72; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) {
      if (!read_by_pattern(datagram)) read_one(datagram);
    });
  }

  void finish() override {
    for (SpeadHeapTable::Entry& entry : table_.entries()) give_up(entry);
  }

 private:
  using Entry = SpeadHeapTable::Entry;

  /// A heap's first packet. A sender that repeats its pointers never needs the table, so these go
  /// there only when it is about to be used.
  struct FirstPacket {
    std::uint64_t count;
    std::uint64_t time;
    std::uint32_t cell;
    std::uint32_t bytes;
  };

  SpeadPacket read_items(const SpeadPointers& pointers) const {
    SpeadPacket packet;
    for (std::uint32_t i = 0; i < pointers.size(); ++i) {
      const SpeadItem item = pointers[i];
      if (item.id <= kSpeadPayloadLength) {
        if (item.is_immediate) packet.standard[item.id] = item.value;
        continue;
      }
      packet.has_own_pointers = true;
      packet.has_arrays |= !item.is_immediate;
      packet.has_metadata |= item.id <= kSpeadStreamControl;
      for (std::size_t axis = 0; item.is_immediate && axis < items_.size(); ++axis) {
        if (item.id != items_[axis]) continue;
        packet.values[axis] = swap_low_bytes(item.value, bytes_to_swap_[axis]);
        packet.axes_found |= 1U << axis;
      }
    }
    if (count_axis_) {
      packet.values[*count_axis_] = packet.heap_count();
      packet.axes_found |= 1U << *count_axis_;
    }
    return packet;
  }

  bool has_all_axes(const SpeadPacket& packet) const {
    return packet.axes_found == (1U << items_.size()) - 1;
  }

  /// For the usual packet: one that says all about itself, with the same items as one before it.
  /// False, doing nothing, for any other.
  bool read_by_pattern(const Datagram& datagram) {
    const std::byte* const at = datagram.header;
    if (!pattern_.fits(at, datagram.size)) return false;
    const std::uint32_t start = pattern_.header_bytes();
    const std::uint64_t offset = pattern_.standard(at, kSpeadPayloadOffset);
    const std::uint64_t bytes = pattern_.standard(at, kSpeadPayloadLength);
    const auto value_on = [&](std::size_t axis) {
      return swap_low_bytes(pattern_.axis(at, axis), bytes_to_swap_[axis]);
    };
    const std::uint64_t time = value_on(0);
    if (start + bytes + trailer_bytes_ != datagram.size || offset + bytes > heap_bytes_ ||
        bytes == 0 || time >= time_limit_)
      return false;
    const std::uint32_t cell =
        cells_.find([&](std::size_t axis) { return AxisValue{value_on(axis)}; }, [](auto, auto) {});
    if (cell == kNoIndex) return false;
    Arrival& arrival = add(datagram, start, bytes);
    arrival.time_low = time;
    arrival.cell = cell;
    arrival.slot_offset = offset;
    if (offset == 0 && bytes != heap_bytes_) {
      const std::uint64_t count = pattern_.standard(at, kSpeadHeapCount);
      note_first_packet({count, time, cell, arrival.bytes});
      if (waiting_bytes_ != 0) list_heaps();
    }
    return true;
  }

  bool may_skip(const ArrivalRun& /*run*/, const Rounds& rounds) override {
    return waiting_bytes_ == 0 && pattern_.standard(rounds.first[0].header, kSpeadHeapCount) <=
                                      pattern_.standard(rounds.second[0].header, kSpeadHeapCount);
  }

  void skip(const ArrivalRun& run, const Rounds& rounds) override {
    for (std::uint32_t lane = 0; lane < run.period() && run.offset_step == 0; ++lane) {
      const Arrival& last = run.lanes[lane];
      if (last.slot_offset != 0 || last.bytes == heap_bytes_) continue;
      FirstPacket first{pattern_.standard(rounds.second[lane].header, kSpeadHeapCount),
                        last.time_low, last.cell, last.bytes};
      const std::uint64_t count_step =
          first.count - pattern_.standard(rounds.first[lane].header, kSpeadHeapCount);
      for (std::uint32_t left = run.rounds_of(lane); left != 0; --left) {
        first.count += count_step;
        first.time += run.time_step;
        note_first_packet(first);
      }
    }
  }

  void note_first_packet(const FirstPacket& first) {
    unlisted_[unlisted_count_++ & (unlisted_.size() - 1)] = first;
  }

  [[gnu::noinline]] void read_one(const Datagram& datagram) {
    note_odd_packet();
    const SpeadPointers pointers(datagram.header, datagram.size);
    SpeadPacket packet = read_items(pointers);
    const std::uint32_t start = pointers.payload_offset();
    if (packet.heap_count() == kAbsentItem || packet.offset() == kAbsentItem ||
        packet.bytes() == kAbsentItem || start + packet.bytes() + trailer_bytes_ != datagram.size ||
        packet.offset() + packet.bytes() >
            std::min<std::uint64_t>(packet.heap_length(), UINT32_MAX))
      return reject(kSpeadInvalid);
    if (format_.time.modulus == 0) set_modulus(pointers.value_bits());
    if (packet.has_metadata || descriptors_.awaits(packet.heap_count())) {
      read_descriptors(datagram, pointers, packet);
      packet = read_items(pointers);
    }

    const auto offset = static_cast<std::uint32_t>(packet.offset());
    const auto bytes = static_cast<std::uint32_t>(packet.bytes());
    if (has_all_axes(packet) && !packet.has_metadata && packet.heap_length() == heap_bytes_ &&
        describe(pointers, packet).reason == nullptr) {
      pattern_ = SpeadPattern(datagram.header, pointers, items_);
      const std::uint32_t packets = ceil_div(heap_bytes_, std::max(bytes, 1U));
      // A little-endian time does not rise as the run fields say.
      set_run_fields(bytes_to_swap_[0] != 0
                         ? RunFields()
                         : pattern_.run_fields(items_.size(), format_.grid.cells, packets));
    }
    read_with_table(pointers, packet,
                    {.samples = datagram.data + start,
                     .bytes = bytes,
                     .slot_offset = offset,
                     .arrival_ns = datagram.arrival_ns,
                     .kept_header = datagram.kept_header});
  }

  template <class OnOutside>
  std::uint32_t cell_of(const SpeadPacket& packet, OnOutside on_outside) const {
    return cells_.find([&](std::size_t axis) { return AxisValue{packet.values[axis]}; },
                       on_outside);
  }

  /// An item wraps at the width that the stream's flavour gives it.
  void set_modulus(std::uint32_t value_bits) {
    TimeScale& time = format_.time;
    time.modulus = Int128{1} << value_bits;
    time_limit_ = static_cast<std::uint64_t>(time.modulus);
  }

  void read_with_table(const SpeadPointers& pointers, const SpeadPacket& packet,
                       const Arrival& payload);
  [[gnu::noinline]] void list_heaps();
  void remember(std::uint64_t count, const SpeadHeap& heap, std::uint32_t bytes);
  Entry& entry_of(std::uint64_t count) {
    return table_.find_or_add(count, [&](Entry& old) { give_up(old); });
  }
  void read_descriptors(const Datagram& datagram, const SpeadPointers& pointers,
                        const SpeadPacket& packet);
  const RejectReason* take_type_of(std::uint64_t item);
  SpeadHeap describe(const SpeadPointers& pointers, const SpeadPacket& packet);
  std::uint64_t find_samples(const SpeadPointers& pointers, SpeadHeap& heap) const;
  void take(const SpeadHeap& heap, const Arrival& payload);
  void wait(Entry& entry, const Arrival& payload);
  void give_up(Entry& entry);

  CellLookup cells_;
  std::vector<std::uint64_t> items_;  ///< For each axis.
  std::optional<std::size_t> count_axis_;
  const std::uint32_t heap_bytes_;
  const std::optional<std::uint64_t> samples_item_;
  const Int128 configured_modulus_;
  SpeadDescriptors descriptors_;
  std::array<std::uint32_t, kMaxAxes> bytes_to_swap_{};  ///< For each axis.
  std::vector<std::byte>
      undescribed_;  ///< The header of a heap whose descriptors have yet to come.
  std::uint64_t time_limit_ =
      static_cast<std::uint64_t>(std::min<Int128>(format_.time.modulus, UINT64_MAX));
  SpeadPattern pattern_;
  SpeadHeapTable table_;
  std::vector<FirstPacket> unlisted_;  ///< The latest. Its size is a power of two.
  std::size_t unlisted_count_ = 0;
  std::uint64_t waiting_bytes_ = 0;
};

/// `payload` has the packet's offset in the heap as its slot_offset.
void SpeadProtocol::read_with_table(const SpeadPointers& pointers, const SpeadPacket& packet,
                                    const Arrival& payload) {
  if (payload.bytes == packet.heap_length()) return take(describe(pointers, packet), payload);
  list_heaps();
  if (payload.slot_offset != 0) {
    if (packet.has_own_pointers && has_all_axes(packet))
      return take(describe(pointers, packet), payload);
    Entry& entry = entry_of(packet.heap_count());
    entry.bytes_seen += payload.bytes;
    return entry.is_known ? take(entry.heap, payload) : wait(entry, payload);
  }

  const SpeadHeap heap = describe(pointers, packet);
  take(heap, payload);
  remember(packet.heap_count(), heap, payload.bytes);
}

void SpeadProtocol::list_heaps() {
  const std::size_t end = std::exchange(unlisted_count_, 0);
  for (std::size_t i = end - std::min(end, unlisted_.size()); i < end; ++i) {
    const FirstPacket& first = unlisted_[i % unlisted_.size()];
    SpeadHeap heap{.time = first.time, .cell = first.cell, .length = heap_bytes_};
    heap.ranges[0] = {0, heap_bytes_};
    remember(first.count, heap, first.bytes);
  }
}

/// Notes what a heap's first packet, of `bytes`, has said, and takes the packets that waited for
/// it.
void SpeadProtocol::remember(std::uint64_t count, const SpeadHeap& heap, std::uint32_t bytes) {
  Entry& entry = entry_of(count);
  const bool is_another =
      entry.is_known && (heap.time != entry.heap.time || heap.cell != entry.heap.cell ||
                         heap.reason != entry.heap.reason);
  const bool is_ambiguous = is_another && entry.bytes_seen < entry.heap.length;
  if (!entry.is_known || is_another) {
    // Both heaps' packets must have come before the count can be trusted again.
    const std::uint64_t still_due = is_ambiguous ? entry.heap.length - entry.bytes_seen : 0;
    entry.bytes_seen = (is_another ? 0 : entry.bytes_seen) + bytes;
    entry.heap = is_ambiguous ? SpeadHeap{.reason = &kSpeadSharedCount,
                                          .example = {count},
                                          .length = heap.length + still_due}
                              : heap;
    entry.is_known = true;
  }
  held_.release(entry.waiting, [&](const Arrival& early) {
    waiting_bytes_ -= early.bytes + kWaitingOverhead;
    take(entry.heap, early);
  });
}

/// A descriptor may change how the axes' values are read, which begins a segment.
void SpeadProtocol::read_descriptors(const Datagram& datagram, const SpeadPointers& pointers,
                                     const SpeadPacket& packet) {
  const std::uint32_t size = datagram.size - trailer_bytes_;
  const std::uint32_t readable =
      datagram.header == datagram.data ? size : std::min(size, header_bytes());
  if (packet.offset() == 0)
    undescribed_.assign(datagram.header, datagram.header + pointers.payload_offset());
  if (!descriptors_.read({datagram.header, readable}, size)) return;
  pattern_ = {};
  std::array<std::uint32_t, kMaxAxes> to_swap{};
  for (std::size_t axis = 0; axis < items_.size(); ++axis)
    to_swap[axis] = descriptors_.bytes_to_swap(items_[axis]);
  if (to_swap != bytes_to_swap_) {
    restart();
    bytes_to_swap_ = to_swap;
    if (configured_modulus_ == 0)
      set_modulus(to_swap[0] != 0 ? 8 * to_swap[0] : pointers.value_bits());
  }
  // The heap's own samples follow its descriptors, so none of them has been placed.
  const SpeadPointers of_heap(undescribed_.data(), undescribed_.size());
  const SpeadPacket first = read_items(of_heap);
  if (packet.offset() != 0 && first.heap_count() == packet.heap_count())
    entry_of(first.heap_count()).heap = describe(of_heap, first);
}

/// Makes the format that of the item's descriptor. Returns why its samples cannot be read, or null.
const RejectReason* SpeadProtocol::take_type_of(std::uint64_t item) {
  const SpeadDescriptor* const descriptor = descriptors_.find(item);
  const std::optional<WireType> announced =
      descriptor != nullptr ? descriptor->wire_type() : std::nullopt;
  if (!announced) return format_.learns_type() ? &kSpeadNoType : nullptr;
  if (announced == format_.announced_type) return nullptr;
  std::optional<DataTypes> types = configured_types_;
  if (format_.learns_type()) types = with_input(*types, *announced);
  if (heap_bytes_ % group_of(types).bytes != 0) return &kSpeadNoType;
  // An array of bytes may hold wider samples, and then says nothing of their order.
  if (const std::uint32_t bits = bits_of(announced->type);
      types && bits == bits_of(types->input_type) && bits > 8 && bits % 8 == 0) {
    const Defaulted<Endianness> configured = configured_types_->endianness;
    if (configured.is_set() && configured != announced->endianness) return &kSpeadOtherOrder;
    types->endianness = announced->endianness;
  }
  const auto reading = [](const std::optional<DataTypes>& each) {
    return each ? std::optional(WireType{each->input_type, each->complex, each->endianness})
                : std::nullopt;
  };
  if (reading(types) != reading(format_.types)) restart();
  format_.types = types;
  format_.announced_type = announced;
  return nullptr;
}

SpeadHeap SpeadProtocol::describe(const SpeadPointers& pointers, const SpeadPacket& packet) {
  SpeadHeap heap{.length =
                     packet.heap_length() == kAbsentItem ? heap_bytes_ : packet.heap_length()};
  const auto refuse = [&](const RejectReason& reason, std::uint64_t first = 0,
                          std::uint64_t second = 0) {
    heap.reason = &reason;
    heap.example = {first, second};
    return heap;
  };
  if (heap.length > UINT32_MAX) return refuse(kSpeadOtherLength, heap.length, heap_bytes_);
  std::uint64_t data_bytes = find_samples(pointers, heap);
  if (heap.length == heap_bytes_ && !packet.has_metadata &&
      (!samples_item_ || !packet.has_arrays)) {
    heap.ranges = {{{0, heap_bytes_}}};
    data_bytes = heap_bytes_;
  }
  if (!has_all_axes(packet)) {
    if (data_bytes != heap_bytes_ || packet.has_metadata) return refuse(kControlPacket);
    return refuse(kSpeadLacksItem, items_[std::countr_one(packet.axes_found)]);
  }
  if (data_bytes != heap_bytes_) {
    if (data_bytes == 0 || packet.has_metadata) return refuse(kControlPacket);
    return refuse(kSpeadOtherLength, data_bytes, heap_bytes_);
  }
  if (heap.reason != nullptr) return heap;
  if (const RejectReason* const reason = take_type_of(heap.item)) return refuse(*reason, heap.item);
  heap.time = packet.values[0];
  if (heap.time >= time_limit_) return refuse(kTimeTooLarge);
  heap.cell = cell_of(packet, [&](auto axis, auto value) { refuse(kOffAxis, axis, value); });
  return heap;
}

/// In a heap that holds more than its samples, they are the item that the config names, or the one
/// item of their length, or else all that is no descriptor. Returns their bytes.
std::uint64_t SpeadProtocol::find_samples(const SpeadPointers& pointers, SpeadHeap& heap) const {
  heap.ranges = {};
  std::size_t ranges = 0;
  std::uint64_t total = 0;
  std::uint64_t last_end = 0;
  bool is_usable = true;
  std::optional<SpeadHeap::Range> fitting;
  for (std::uint32_t i = 0; i < pointers.size(); ++i) {
    const SpeadItem item = pointers[i];
    if (item.is_immediate || item.id <= kSpeadStreamControl || item.value >= heap.length ||
        samples_item_.value_or(item.id) != item.id)
      continue;
    std::uint64_t end = heap.length;
    for (std::uint32_t j = 0; j < pointers.size(); ++j) {
      const SpeadItem other = pointers[j];
      // Of two items at one address, the first is empty.
      if (!other.is_immediate && std::pair(other.value, j) > std::pair(item.value, i))
        end = std::min(end, other.value);
    }
    const SpeadHeap::Range range{static_cast<std::uint32_t>(item.value),
                                 static_cast<std::uint32_t>(end)};
    if (end - item.value == heap_bytes_ && fitting) {
      heap.reason = &kSpeadTwoItems;
      heap.example = {heap.item, item.id};
    }
    if (end - item.value == heap_bytes_) fitting = range;
    if (end - item.value == heap_bytes_ || (total == 0 && !fitting)) heap.item = item.id;
    const bool joins = ranges != 0 && range.first == last_end;
    is_usable = is_usable && range.first >= last_end && (joins || ranges < SpeadHeap::kMostRanges);
    if (is_usable && joins) heap.ranges[ranges - 1].end = range.end;
    if (is_usable && !joins) heap.ranges[ranges++] = range;
    total += end - item.value;
    last_end = end;
  }
  if (fitting) heap.ranges = {*fitting};
  if (fitting) return heap_bytes_;
  return is_usable || total != heap_bytes_ ? total : heap.length + heap_bytes_;
}

void SpeadProtocol::take(const SpeadHeap& heap, const Arrival& payload) {
  const std::uint32_t payload_end = payload.slot_offset + payload.bytes;
  // The descriptors before a heap's samples may be what gives them their type.
  if (heap.reason == &kSpeadNoType && payload_end <= heap.ranges[0].first)
    return reject(kControlPacket);
  if (heap.reason != nullptr) return reject(*heap.reason, heap.example[0], heap.example[1]);
  if (payload_end > heap.length) return reject(kSpeadInvalid);
  bool any = false;
  std::uint32_t before = 0;  // The samples in earlier ranges.
  for (const SpeadHeap::Range& range : heap.ranges) {
    const std::uint32_t first = std::max(range.first, payload.slot_offset);
    const std::uint32_t end = std::min(range.end, payload_end);
    if (first < end) {
      Arrival& piece = add(payload);
      piece.time_low = heap.time;
      piece.cell = heap.cell;
      piece.samples += first - payload.slot_offset;
      piece.bytes = end - first;
      piece.slot_offset = before + first - range.first;
      piece.continues = std::exchange(any, true);
    }
    before += range.end - range.first;
  }
  if (!any) reject(kControlPacket);
}

void SpeadProtocol::wait(Entry& entry, const Arrival& payload) {
  if (waiting_bytes_ > kMostWaitingBytes) {
    // The older half of the heaps that wait have most likely lost their first packet.
    std::uint64_t oldest = entry.age;
    std::uint64_t newest = 0;
    for (const Entry& other : table_.entries()) {
      if (other.waiting.empty()) continue;
      oldest = std::min(oldest, other.age);
      newest = std::max(newest, other.age);
    }
    for (Entry& other : table_.entries()) {
      if (other.age <= std::midpoint(oldest, newest)) give_up(other);
    }
  }
  if (!held_.add(entry.waiting, payload)) return reject(kSpeadNeverKnown);
  waiting_bytes_ += payload.bytes + kWaitingOverhead;
}

void SpeadProtocol::give_up(Entry& entry) {
  held_.release(entry.waiting, [&](const Arrival& payload) {
    waiting_bytes_ -= payload.bytes + kWaitingOverhead;
    reject(kSpeadNeverKnown);
  });
}

}  // namespace

std::unique_ptr<Protocol> make_spead_protocol(const ProtocolContext& context) {
  return std::make_unique<SpeadProtocol>(context);
}

}  // namespace gpuwire::detail
