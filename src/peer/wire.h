#pragma once

// Messages between peers: plain values in little-endian order, and text after its length.

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/export.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {

static_assert(std::endian::native == std::endian::little);

using Message = std::vector<std::byte>;

/// Has no padding, through which memory could leak to the peer.
template <class T>
concept Plain = std::has_unique_object_representations_v<T> && !std::is_array_v<T> &&
                !std::is_pointer_v<T> && !std::is_convertible_v<T, std::string_view> &&
                !std::is_convertible_v<T, std::span<const std::byte>>;

GPUWIRE_TOOLS_API void append_raw(Message& message, std::span<const std::byte> bytes);

template <Plain T>
void append(Message& message, const T& value) {
  append_raw(message, std::as_bytes(std::span(&value, 1)));
}

inline void append(Message& message, std::span<const std::byte> bytes) {
  append(message, static_cast<std::uint32_t>(bytes.size()));
  append_raw(message, bytes);
}

inline void append(Message& message, std::string_view text) {
  append(message, std::as_bytes(std::span(text)));
}

GPUWIRE_TOOLS_API void append(Message& message, const Error& error);

template <class... Fields>
Message pack(const Fields&... fields) {
  Message message;
  (append(message, fields), ...);
  return message;
}

/// Throws Error at a message that ends early.
class GPUWIRE_TOOLS_API MessageReader {
 public:
  explicit MessageReader(std::span<const std::byte> message) : rest_(message) {}

  template <Plain T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  std::span<const std::byte> bytes() { return take(get<std::uint32_t>()); }
  std::string_view text() {
    const std::span<const std::byte> text = bytes();
    return {reinterpret_cast<const char*>(text.data()), text.size()};
  }
  bool ended() const { return rest_.empty(); }
  /// The peer's error, with `prefix` before its message.
  Error error(const std::string& prefix);

  [[noreturn]] static void refuse();

 private:
  std::span<const std::byte> take(std::size_t count);

  std::span<const std::byte> rest_;
};

}  // namespace gpuwire::detail
