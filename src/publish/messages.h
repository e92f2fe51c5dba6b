#pragma once

// What a publisher and its readers tell each other. Both are the same release on one host, so plain
// structs go as they lie in memory.

#include <array>
#include <cstring>

#include "gpuwire/version.h"
#include "memory/exported_buffer.h"
#include "reorder/batch_store.h"

namespace gpuwire::detail {

enum class ReaderMessageKind : std::uint32_t {
  hello,    ///< From a reader: its version, and ReaderHello.
  want,     ///< From a monitor, for one batch.
  release,  ///< From a reader: a batch's serial number.
  leave,    ///< From a reader: the serial number of the first batch that it will not take.
  welcome,  ///< ReaderWelcome.
  layout,   ///< A BatchLayout, for the batches that follow.
  batch,    ///< PublishedBatch.
  end,      ///< ReaderEnd.
};

enum class ReaderRole : std::uint32_t {
  lossless,
  own,  ///< The publishing stage's own application, which is lossless and never detached.
  monitor,
  stretch,
};

struct ReaderHello {
  ReaderRole role = ReaderRole::lossless;
  std::int64_t start_ns = INT64_MIN;
  std::int64_t end_ns = INT64_MAX;
  std::int64_t last_ns = 0;  ///< Unless 0, it stands for both of those.
};

/// As BatchPool::memory() lists them.
constexpr std::size_t kPoolMemories = 4;

struct ReaderWelcome {
  BatchStore::Traits traits;
  std::array<ExportedBuffer, kPoolMemories> memories;
  /// One byte, which is set before a detached reader loses its batches. A message would come too
  /// late, behind those batches.
  SharedMemory::Name flags;
  std::uint64_t pool_id = 0;  ///< Finds the pool itself, within the publisher's process.
  std::uint64_t missed = 0;   ///< For ReaderRole::own, the batches that came before it did.
  std::int64_t oldest_ns = INT64_MAX;  ///< Of the history.
};

struct PublishedBatch {
  /// In one of the pool's memories.
  struct Place {
    std::uint32_t memory = kPoolMemories;
    std::uint64_t offset = 0;
  };
  struct Fixed {
    std::uint64_t serial = 0;
    std::uint64_t skipped = 0;  ///< So far.
    TimePoint time;             ///< Of its publication.
    BatchHeader header;
    Place data;
    Place mask;
    Place overlapped;
    std::uint32_t filled = 0;
    bool is_empty = false;
  };

  Fixed fixed;
  SlotNotes notes;
  std::vector<std::byte> headers;
};

struct ReaderEnd {
  std::uint64_t skipped = 0;
  std::optional<Layer> layer;  ///< Set if it ends with an error.
  std::string message;
  std::string advice;
};

/// Writes the members of a message to bytes, or with kReads reads them back.
template <bool kReads>
class ReaderMessageCodec {
 public:
  explicit ReaderMessageCodec(std::vector<std::byte>& to) : to_(&to) {}
  explicit ReaderMessageCodec(std::span<const std::byte> from) : from_(from) {}

  template <class... Members>
  void operator()(Members&... members) {
    (code(members), ...);
  }

 private:
  void code_bytes(void* at, std::size_t bytes) {
    if (bytes == 0) return;
    if constexpr (kReads) {
      require(bytes);
      std::memcpy(at, from_.data(), bytes);
      from_ = from_.subspan(bytes);
    } else {
      to_->insert(to_->end(), static_cast<std::byte*>(at), static_cast<std::byte*>(at) + bytes);
    }
  }
  void require(std::size_t bytes) const {
    if (bytes > from_.size())
      throw Error(Layer::version, "a publisher and its reader do not understand each other",
                  "Use one build for both.");
  }

  template <class T>
  void code(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      code_bytes(&value, sizeof value);
    } else if constexpr (requires { value.resize(0); }) {
      std::size_t size = value.size();
      code(size);
      if constexpr (kReads) {
        require(size);
        value.resize(size);
      }
      if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
        code_bytes(value.data(), size * sizeof(typename T::value_type));
      } else {
        for (auto& each : value) code(each);
      }
    } else {
      code_members(value);
    }
  }

  void code_members(BatchAxis& axis) {
    (*this)(axis.name, axis.length, axis.values, axis.base, axis.step);
  }
  void code_members(PublishedBatch& batch) {
    (*this)(batch.fixed, batch.notes.short_slots, batch.notes.idle_slots, batch.headers);
  }
  void code_members(ReaderEnd& end) { (*this)(end.skipped, end.layer, end.message, end.advice); }
  /// Of the types, a reader needs only what the samples are now.
  void code_members(BatchLayout& layout) {
    StreamFormat& format = layout.format;
    std::size_t method = std::ranges::find(all_methods(), format.method) - all_methods().begin();
    bool has_types = format.types.has_value();
    DataTypes types = format.types.value_or(DataTypes{});
    (*this)(method, has_types, types.input_type, types.output_type, types.complex, format.name,
            format.axes, format.time_axis, format.grid, format.fill, format.announced_type,
            format.slot_bytes, format.frame_bytes, format.frame_rows, format.kept_header_bytes,
            format.channels, layout.slot_bytes, layout.extents, layout.sample_bytes, layout.shape,
            layout.mask_shape, layout.overlapped_shape);
    if constexpr (kReads) {
      format.method = all_methods()[method % all_methods().size()];
      if (has_types) format.types = types;
    }
  }

  std::vector<std::byte>* to_ = nullptr;
  std::span<const std::byte> from_;
};

}  // namespace gpuwire::detail
