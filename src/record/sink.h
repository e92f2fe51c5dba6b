#pragma once

#include "gpuwire/recorder.h"

namespace gpuwire::detail {

/// Where recorded bursts or batches go. One thread at a time writes, and any thread may call the
/// const members. Failures throw Error.
class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  virtual bool takes_bursts() const = 0;
  virtual bool takes_batches() const = 0;
  virtual void write(const Burst& /*burst*/) {}
  virtual void write(const Batch& batch) = 0;
  /// Hands all that was written to the kernel, so that it survives SIGKILL.
  virtual void flush() = 0;
  /// Throws if the file has been deleted.
  virtual void check() = 0;
  /// From now on, a pipe that takes nothing for a while is a failure. For any thread.
  virtual void stop_waiting() {}
  /// After a failure, it keeps the whole records that it has.
  virtual void close(bool has_failed) = 0;

  /// Whether a thread of its own has failed, and has told its Diagnostics.
  virtual bool has_failed() const { return false; }
  virtual std::uint64_t records() const = 0;
  virtual std::uint64_t bytes() const = 0;
  /// As Recorder::method().
  virtual std::string_view method() const { return "buffered"; }
};

}  // namespace gpuwire::detail
