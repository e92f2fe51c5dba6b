#pragma once

// Checks what Python passes for streams, offsets and memory.

#include <span>

#include "config/names.h"
#include "errors.h"
#include "gpuwire/selection.h"

namespace gpuwire::python {

/// A CUDA stream, with the object whose end would destroy it.
struct UserStream {
  CudaStream handle = nullptr;
  nb::object owner;
};

struct StreamTag {
  static constexpr auto kName = nb::detail::const_name("object");
};
using StreamArgument = Typed<StreamTag>;

/// Whether the handle is 0, cudaStreamLegacy or cudaStreamPerThread.
inline bool is_default_stream(std::uintptr_t handle) {
  return handle <= 2;
}

/// From a stream of PyTorch or CuPy, anything with __cuda_stream__, or a handle. Empty for None.
std::optional<UserStream> to_stream(nb::handle stream);

struct CountsTag {
  static constexpr auto kName = nb::detail::const_name(
      "int | numpy.integer[typing.Any] | numpy.typing.NDArray[numpy.integer[typing.Any]] | "
      "collections.abc.Sequence[int]");
};

struct TextTag {
  static constexpr auto kName = nb::detail::const_name("bytes | str");
};

/// Empty for None.
std::optional<std::string_view> to_notification(nb::handle text, std::size_t longest);

inline std::span<const std::byte> bytes_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

/// Memory that an object exposes through the buffer protocol.
class BufferView {
 public:
  BufferView() = default;
  BufferView(const BufferView&) = delete;
  BufferView& operator=(const BufferView&) = delete;
  ~BufferView() { PyBuffer_Release(&view_); }

  /// False if the object does not support that protocol.
  bool open(nb::handle object, int flags);
  const Py_buffer* operator->() const { return &view_; }
  const Py_buffer* get() const { return &view_; }

 private:
  Py_buffer view_{};
};

/// One whole number that stands for any number of them, or an array or sequence of them.
class Counts {
 public:
  Counts(nb::handle object, const char* name);

  /// Empty for a single number.
  std::optional<std::size_t> size() const { return size_; }
  std::uint64_t operator[](std::size_t index) const { return size_ ? item(index) : single_; }
  /// Where they lie, if they are 64-bit words, and otherwise as copied to `storage`.
  std::span<const std::uint64_t> all(std::vector<std::uint64_t>& storage) const;

 private:
  std::uint64_t item(std::size_t index) const;
  std::uint64_t from_object(nb::handle number) const;

  const char* name_;
  std::uint64_t single_ = 0;
  std::optional<std::size_t> size_;
  nb::object items_;
  BufferView array_;
  bool is_signed_ = false;
};

/// The bytes of an array or tensor, which stay where they are while this lives.
class ForeignMemory {
 public:
  /// Raises unless they are contiguous, and writable if that is asked. With `may_have_gaps`, any
  /// view will do.
  ForeignMemory(nb::handle array, bool writable, bool may_have_gaps = false);

  /// Its shape, strides and type, where a Tensor can hold them, or else its bytes. `array` is the
  /// one that it was made from.
  Tensor describe(nb::handle array) const;
  bool is_read_only() const { return is_read_only_; }
  std::span<std::byte> bytes() const { return bytes_; }
  /// For GPU memory.
  std::optional<int> gpu() const { return gpu_; }

 private:
  BufferView buffer_;
  nb::ndarray<nb::ro> tensor_;
  std::span<std::byte> bytes_;
  bool is_dense_ = false;
  bool is_read_only_ = false;
  std::optional<int> gpu_;
};

/// Raises IndexError. Negative ones count from the end.
std::size_t to_index(std::int64_t index, std::size_t size, const char* what);

template <class Enum>
Enum to_choice(std::string_view text, const char* name) {
  if (const auto choice = detail::parse_name<Enum>(text)) return *choice;
  raise(PyExc_ValueError, fmt::format("{} cannot be '{}'. {}", name, text,
                                      detail::suggest(text, detail::choices_of<Enum>())));
}

}  // namespace gpuwire::python
