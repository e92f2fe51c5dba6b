#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include "gpuwire/config.h"
#include "gpuwire/export.h"
#include "gpuwire/memory.h"
#include "gpuwire/packet.h"
#include "gpuwire/segment.h"

namespace gpuwire {

namespace detail {
class BatchStore;
struct BatchAccess;
struct BatchLayout;

/// What a batch tells of itself besides its samples and its mask.
struct BatchHeader {
  std::int64_t id = 0;
  std::int64_t index = 0;
  std::optional<std::int64_t> utc_ns{};
  std::int64_t arrival_ns = 0;
  std::optional<std::uint64_t> device_timestamp{};
  std::optional<std::uint32_t> uncertain_slot{};
  bool follows_resync = false;
  bool is_idle = false;  ///< For an empty batch: the source chose not to send it.
  bool has_whole_overlap = false;
  double indices_per_second = 0;
  Segment segment{};
};

/// A C++ type, as Batch::view() checks it.
struct ElementType {
  enum class Kind { byte, signed_integer, unsigned_integer, floating, other };

  Kind kind;
  std::size_t bytes;   ///< Of one value.
  std::size_t values;  ///< 2 for a pair.
  /// Holds its name. Only that tells the 16-bit floats of the various libraries apart.
  std::string_view signature;
};

template <class T>
constexpr ElementType element_type_of() {
  using Kind = ElementType::Kind;
  if constexpr (requires(T pair) { pair.x, pair.y; }) {
    ElementType type = element_type_of<decltype(T::x)>();
    type.values = sizeof(T) / type.bytes;
    return type;
  } else if constexpr (requires(T pair) { pair.real(), pair.imag(); }) {
    ElementType type = element_type_of<typename T::value_type>();
    type.values = 2;
    return type;
  } else {
    const Kind kind = std::is_same_v<T, std::byte>  ? Kind::byte
                      : std::is_floating_point_v<T> ? Kind::floating
                      : !std::is_integral_v<T>      ? Kind::other
                      : std::is_signed_v<T>         ? Kind::signed_integer
                                                    : Kind::unsigned_integer;
    return {kind, sizeof(T), 1, __PRETTY_FUNCTION__};
  }
}

}  // namespace detail

/// A slot that got fewer samples than it holds. It is absent, and has zeros after those samples.
struct ShortSlot {
  std::uint32_t slot = 0;
  std::uint32_t samples = 0;  ///< In the unit of Batch::shape()'s last axis.

  bool operator==(const ShortSlot&) const = default;
};

/// The samples of consecutive packets, in order, with zeros for those that are absent.
/// Destroying it returns its buffer. It may outlive the stream, and move between threads.
class GPUWIRE_API Batch {
 public:
  Batch(Batch&& other) noexcept = default;
  Batch& operator=(Batch&& other) noexcept;
  ~Batch();

  /// The time index of its first slot ÷ the indices in a batch. Ids rise through wraps. After a
  /// resync they go on from the last under the two seq_ methods, and follow index() under the
  /// others.
  std::int64_t id() const noexcept;
  /// The time index of its first slot, as the packets give it.
  std::int64_t index() const noexcept;
  /// The UTC time of its first slot, where the protocol or the time axis gives one.
  std::optional<std::chrono::sys_time<std::chrono::nanoseconds>> time() const noexcept;
  /// When its first packet arrived.
  Timestamp arrival() const noexcept;
  /// The slot of a packet that ended a silence so long that the counter may have wrapped unseen.
  std::optional<std::size_t> uncertain_slot() const noexcept;
  /// Whether this is the first batch of a segment other than the stream's first.
  bool follows_resync() const noexcept;
  /// What the stream has said of this batch's segment. It lasts as long as the batch.
  const Segment& segment() const noexcept { return header_.segment; }
  /// The time at which a camera took the frame, in the ticks of its own clock.
  std::optional<std::uint64_t> device_timestamp() const noexcept {
    return header_.device_timestamp;
  }
  /// Whether no packet came for it. Such a batch only keeps time. All of a stage's share one buffer
  /// of zeros, so do not write to it.
  bool is_empty() const noexcept;

  /// Where data() and present() point.
  MemoryKind memory() const noexcept;
  /// The type of a sample; empty where bytes are copied as they are.
  std::optional<SampleType> sample_type() const noexcept;
  /// Whether each sample is a pair of values of sample_type(), real part first.
  bool is_complex() const noexcept;
  /// The lengths of its axes, and then the samples of a slot. A complex sample counts as one.
  std::span<const std::size_t> shape() const noexcept;
  /// The shape of present().
  std::span<const std::size_t> mask_shape() const noexcept;

  /// The samples, as data() gives them. Throws Error unless T is their type or a pair of it, such
  /// as half2 or std::complex<float>; and if the batch was taken with a CUDA stream but lies in
  /// memory that no GPU can read.
  template <class T>
  T* view() const {
    check_view(detail::element_type_of<std::remove_cv_t<T>>());
    return data<T>();
  }
  /// The samples, with no check of their type. They are valid until the batch is destroyed.
  template <class T = std::byte>
  T* data() const noexcept {
    return static_cast<T*>(address());
  }
  /// The bytes at data().
  std::size_t size_bytes() const noexcept;

  /// With the stage's `overlap`: a copy in which each source has that many samples from before the
  /// batch, and then its own, with no gap. It lies in the same kind of memory. Otherwise null.
  template <class T = std::byte>
  T* overlapped() const noexcept {
    return static_cast<T*>(overlapped_address());
  }
  /// The shape of overlapped(): the axes other than time, and then each source's samples.
  std::span<const std::size_t> overlapped_shape() const noexcept;
  /// Whether the samples from before are all real. They are zeros at the start of a segment, and
  /// where the previous batch lacked them.
  bool has_whole_overlap() const noexcept { return header_.has_whole_overlap; }

  /// One slot for each packet, SPEAD heap or video line. A GigE Vision frame's last is shorter.
  std::size_t slots() const noexcept;
  /// The bytes of one slot, after conversion.
  std::size_t slot_bytes() const noexcept;
  /// One byte for each slot: 1 if all of its samples have come, else 0.
  const std::uint8_t* present() const noexcept;
  /// The number of slots that present() marks.
  std::size_t present_count() const noexcept;
  /// The absent slots that hold some samples. Always host memory.
  std::span<const ShortSlot> short_slots() const noexcept;
  /// Whether the slot is absent because its source chose to send nothing.
  bool is_idle(std::size_t slot) const noexcept;
  /// The stage's keep_header_bytes for each slot, with zeros for those absent. Always host memory.
  std::span<const std::byte> headers() const noexcept;

  /// Copies bytes from `offset` on to the host, wherever the batch lives. Blocks; throws Error.
  void copy_data(std::span<std::byte> to, std::size_t offset = 0) const;
  /// Copies the mask to the host, from the first slot on. Blocks; throws Error.
  void copy_present(std::span<std::uint8_t> to) const;

 private:
  friend struct detail::BatchAccess;
  Batch(std::shared_ptr<detail::BatchStore> store, std::uint32_t buffer,
        const detail::BatchHeader& header, std::shared_ptr<const detail::BatchLayout> layout,
        std::optional<CudaStream> stream) noexcept;
  void* address() const noexcept;
  void* overlapped_address() const noexcept;
  void check_view(const detail::ElementType& type) const;

  std::shared_ptr<detail::BatchStore> store_;
  std::uint32_t buffer_;
  detail::BatchHeader header_;
  std::shared_ptr<const detail::BatchLayout> layout_;
  std::optional<CudaStream> stream_;
};

}  // namespace gpuwire
