#pragma once

#include "gpuwire/batch.h"
#include "protocols/example_writer.h"
#include "traffic/pattern.h"

namespace gpuwire::detail {

/// The methods of a `--method` list, in which `all` stands for each that can be sent but `counter`.
std::vector<const Method*> parse_methods(const std::vector<std::string>& names);

/// The stream that a benchmark gives a stage: headers as a real sender of the method would write
/// them, and samples that repeat in a cycle.
class ExampleSender {
 public:
  /// The method may round the stream's sizes. Throws Error.
  ExampleSender(const Method& method, const ExampleStream& stream);

  const Method& method() const { return method_; }
  const ExampleStream& stream() const { return stream_; }
  /// The keys of the stage that receives the stream.
  ReorderConfig& stage() { return stage_; }
  const ReorderConfig& stage() const { return stage_; }
  /// The bytes of a frame that come before its samples.
  std::uint32_t samples_offset() const { return samples_offset_; }
  std::uint64_t batch_bytes() const {
    return output_bytes(stream_.types, stream_.sample_bytes) * stream_.packets_per_batch;
  }

  /// `payload` is the start of the UDP payload.
  void write_header(std::uint64_t number, std::byte* payload) const {
    writer_->write(number, payload);
  }
  std::span<const std::byte> samples(std::uint64_t number_in_cycle) const {
    return {pattern_.of(number_in_cycle), stream_.sample_bytes};
  }

  /// Checks every slot's mask, and the samples of about `packets` packets. `is_sent` has an entry
  /// for each packet of the cycle. Throws Error.
  void check(const Batch& batch, std::uint64_t first_packet, const std::vector<bool>& is_sent,
             std::size_t packets) const;

 private:
  const Method& method_;
  ExampleStream stream_;
  ReorderConfig stage_;
  std::shared_ptr<const ExampleWriter> writer_;
  std::uint32_t samples_offset_;
  Pattern pattern_;
};

[[noreturn]] void fail_data_check(const std::string& fault);

}  // namespace gpuwire::detail
