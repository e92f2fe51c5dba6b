#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gpuwire/batch.h"
#include "gpuwire/burst.h"
#include "gpuwire/error.h"
#include "gpuwire/export.h"

namespace gpuwire {

/// What a Recorder's file holds. docs/recording.md describes each.
enum class RecordFormat {
  pcap,  ///< Ethernet frames with nanosecond stamps. A socket's packets get made-up headers.
  raw,   ///< The bytes of batches or packets, end to end.
  /// One stage's batches, as `gpuwire run --output` writes them: with zeros for what is absent, the
  /// gaps and the times. The name's ending chooses NumPy, SigMF, HDF5 or raw samples.
  samples,
  automatic,  ///< `samples` if the name ends in .npy, .sigmf-data or .h5, and otherwise `pcap`.
};

/// When a file of samples ends and the next numbered one begins: at whichever limit comes first.
struct Rotation {
  /// Whether there is any limit.
  bool is_set() const { return bytes != 0 || time.count() != 0; }

  std::uint64_t bytes = 0;          ///< The most samples in a file, which holds at least one batch.
  std::chrono::nanoseconds time{};  ///< By the batches' own time, or else by their arrival.
};

/// How pcap and raw files reach the disk.
enum class WriteMethod {
  automatic,  ///< cufile where GPUDirect Storage's driver is loaded, and otherwise direct.
  cufile,     ///< Batches go from device memory through cuFile; all else as with direct.
  direct,     ///< Staged in host memory, and written past the page cache where the file allows.
  buffered,   ///< Through the page cache.
};

/// How a Recorder writes.
struct RecorderOptions {
  RecordFormat format = RecordFormat::automatic;
  WriteMethod method = WriteMethod::automatic;
  bool overwrite = false;  ///< Replaces a file that is in the way, instead of renaming it.
  Rotation rotation{};     ///< Only for RecordFormat::samples.
};

/// What a Recorder has written so far. A record is a packet or a batch.
struct RecordCounters {
  std::uint64_t records = 0;    ///< Whole in the file.
  std::uint64_t bytes = 0;      ///< Of the file, up to the end of those.
  std::uint64_t unwritten = 0;  ///< Given to write(), but refused or lost to a failure.
};

/// Writes bursts or batches to one file, from any kind of memory, on threads of its own.
class GPUWIRE_API Recorder {
 public:
  /// A file that already has data there is renamed; old_file() gives its new name. If the recording
  /// is deleted while it is being written, the recorder fails within a second. Throws Error.
  explicit Recorder(const std::string& path, const RecorderOptions& options = {});
  Recorder(Recorder&& other) noexcept;
  Recorder& operator=(Recorder&& other) noexcept;
  /// As close(), but keeps quiet about a failure.
  ~Recorder();

  /// Queues it, and frees it once it has been copied or written. Any thread may call these. False
  /// if 1024 are still waiting after `timeout`, after a failure or close(), for a batch in
  /// pcap, and for a burst among samples.
  bool write(Burst burst, std::chrono::nanoseconds timeout = {}) noexcept;
  bool write(Batch batch, std::chrono::nanoseconds timeout = {}) noexcept;

  /// Returns when all is on the disk. Throws error(), if there is one; the file then ends with its
  /// last whole record.
  void close();

  /// How the data is going: "gds", "cufile" (without its kernel driver), "direct" or "buffered".
  std::string_view method() const noexcept;
  /// Where the file that was in the way is now. Empty if there was none.
  const std::string& old_file() const noexcept;
  /// A snapshot. Any thread may call this, and the other const members.
  RecordCounters counters() const noexcept;
  /// The first failure, after which nothing more is written.
  std::optional<Error> error() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpuwire
