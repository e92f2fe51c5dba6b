#pragma once

#include "protocols/header_writer.h"

namespace gpuwire::detail {

/// Writes the headers of a method's example stream, whose packets are numbered from 0 in the order
/// of their samples in the batches.
class ExampleWriter {
 public:
  ExampleWriter(const ReorderConfig& stage, std::uint32_t sample_bytes)
      : stream_(with_defaults(stage)), writer_(stream_.method->make_writer(stream_)) {
    if (stream_.message_bytes == 0) stream_.message_bytes = sample_bytes;
    stream_.packet_bytes = sample_bytes;
    parts_ = stream_.parts();
    first_index_ = writer_->index_at(kYear2000Ns).value_or(0);
    writer_->start(first_index_, kYear2000Ns);
  }
  ExampleWriter(const ExampleWriter&) = delete;
  ExampleWriter& operator=(const ExampleWriter&) = delete;

  std::uint32_t header_bytes() const { return writer_->limits().header_bytes; }
  /// `to` is the start of the UDP payload. Bytes that are no field stay as they are.
  void write(std::uint64_t number, std::byte* to) const {
    const std::uint32_t cells = stream_.grid.cells;
    const std::uint64_t message = parts_ == 1 ? number : number / parts_;
    const std::uint64_t row = cells == 1 ? message : message / cells;
    const auto part = static_cast<std::uint32_t>(number - message * parts_);
    writer_->write({first_index_ + static_cast<std::int64_t>(row),
                    static_cast<std::uint32_t>(message - row * cells), part,
                    part * stream_.packet_bytes, stream_.packet_bytes},
                   to);
  }

 private:
  static constexpr std::int64_t kYear2000Ns = 946'684'800'000'000'000;

  static ReorderConfig with_defaults(ReorderConfig stage) {
    if (const auto fill = method_of(stage).fill_defaults) fill(stage.method);
    return stage;
  }

  SentStream stream_;
  std::unique_ptr<HeaderWriter> writer_;
  std::uint32_t parts_ = 1;
  std::int64_t first_index_ = 0;
};

}  // namespace gpuwire::detail
