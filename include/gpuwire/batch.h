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

namespace gpuwire {

namespace detail {
class BatchPool;
struct BatchAccess;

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
  /// Whether this is the first batch since the sender restarted its counter.
  bool follows_resync() const noexcept;

  /// Where data() and present() point.
  MemoryKind memory() const noexcept;
  /// The type of a sample; empty where bytes are copied as they are.
  std::optional<SampleType> sample_type() const noexcept;
  /// Whether each sample is a pair of those, real part first.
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
  /// Unchecked.
  template <class T = std::byte>
  T* data() const noexcept {
    return static_cast<T*>(address());
  }
  std::size_t size_bytes() const noexcept;

  /// One slot for each packet, SPEAD heap or video line. A GigE Vision frame's last is shorter.
  std::size_t slots() const noexcept;
  std::size_t slot_bytes() const noexcept;
  /// One byte for each slot: 1 if it is filled, else 0.
  const std::uint8_t* present() const noexcept;
  std::size_t present_count() const noexcept;
  /// The stage's keep_header_bytes for each slot, with zeros for those absent. Always host memory.
  std::span<const std::byte> headers() const noexcept;

  /// Copies bytes from `offset` on to the host, wherever the batch lives. Blocks; throws Error.
  void copy_data(std::span<std::byte> to, std::size_t offset = 0) const;
  /// Likewise for present(), from the first slot.
  void copy_present(std::span<std::uint8_t> to) const;

 private:
  friend class detail::BatchPool;
  friend struct detail::BatchAccess;
  Batch(std::shared_ptr<detail::BatchPool> pool, std::uint32_t buffer,
        std::optional<CudaStream> stream) noexcept;
  void* address() const noexcept;
  void check_view(const detail::ElementType& type) const;

  std::shared_ptr<detail::BatchPool> pool_;
  std::uint32_t buffer_;
  std::optional<CudaStream> stream_;
};

}  // namespace gpuwire
