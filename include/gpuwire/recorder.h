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

enum class RecordFormat {
  pcap,  ///< Ethernet frames with nanosecond stamps. Headers are synthesized for a socket's
         ///< packets.
  raw,   ///< The bytes of batches or packets, end to end.
};

enum class WriteMethod {
  automatic,  ///< cufile where GPUDirect Storage's driver is loaded, and otherwise direct.
  cufile,     ///< Batches go from device memory through cuFile; all else as with direct.
  direct,     ///< Staged in host memory, and written past the page cache where the file allows.
  buffered,   ///< Through the page cache.
};

struct RecorderOptions {
  RecordFormat format = RecordFormat::pcap;
  WriteMethod method = WriteMethod::automatic;
  bool overwrite = false;  ///< Empties a file that is in the way, instead of renaming it.
};

/// A record is a packet or a batch.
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
  /// if 1024 are still waiting after `timeout`, after a failure or close(), and for a batch in
  /// pcap.
  bool write(Burst burst, std::chrono::nanoseconds timeout = {}) noexcept;
  bool write(Batch batch, std::chrono::nanoseconds timeout = {}) noexcept;

  /// Returns when all is on the disk. Throws error(), if there is one; the file then ends with its
  /// last whole record.
  void close();

  /// How the data is going: "gds", "cufile" (without its kernel driver), "direct" or "buffered".
  std::string_view method() const noexcept;
  /// Where the file that was in the way is now. Empty if there was none.
  const std::string& old_file() const noexcept;
  RecordCounters counters() const noexcept;
  std::optional<Error> error() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace gpuwire
