#include "bench/common/example_sender.h"

#include <fmt/core.h>

#include "gpuwire/error.h"
#include "packet/frame.h"
#include "traffic/verifier.h"

namespace gpuwire::detail {

std::vector<const Method*> parse_methods(const std::vector<std::string>& names) {
  std::vector<const Method*> methods;
  for (const std::string& name : names) {
    for (const Method* method : all_methods()) {
      if (name == method->name ||
          (name == "all" && method->example != nullptr && !method->is_counter))
        methods.push_back(method);
    }
  }
  return methods;
}

void fail_data_check(const std::string& fault) {
  throw Error(Layer::measurement, "the data check failed: the stage " + fault,
              "Report this as a bug, with the result file.");
}

ExampleSender::ExampleSender(const Method& method, const ExampleStream& stream)
    : method_(method), stream_(stream), stage_(method.example(stream_)) {
  stage_.data_types = stream_.types;
  const std::uint32_t group_bytes = group_of(stream_.types).bytes;
  if (!method.is_counter && (stream.sample_bytes < 64 || stream_.sample_bytes % group_bytes != 0)) {
    throw Error(Layer::config,
                "--method needs a --size of 64 or more that is whole samples of each --convert",
                fmt::format("Give a multiple of {}.", std::lcm(group_bytes, 8U)));
  }
  writer_ = std::make_shared<ExampleWriter>(stage_, stream_.sample_bytes);
  samples_offset_ = kPlainHeaderBytes + writer_->header_bytes();
}

void ExampleSender::check(const Batch& batch, std::uint64_t first_packet,
                          const std::vector<bool>& is_sent, std::size_t packets) const {
  std::vector<std::uint8_t> present(batch.slots());
  batch.copy_present(present);
  const std::size_t count = stream_.packets_per_batch;
  const std::size_t packets_per_slot = std::max<std::size_t>(count / present.size(), 1);
  const std::size_t slots_per_packet = std::max<std::size_t>(present.size() / count, 1);
  const Conversion conversion = make_conversion(stream_.types);
  std::vector<std::byte> actual(batch.size_bytes() / count);
  std::vector<std::byte> expected(actual.size());
  for (std::size_t packet = 0; packet < count; ++packet) {
    const std::uint64_t number = (first_packet + packet) % is_sent.size();
    bool is_whole = true;
    for (std::size_t i = 0; i < packets_per_slot; ++i)
      is_whole &= is_sent[number - packet % packets_per_slot + i];
    for (std::size_t i = 0; i < slots_per_packet; ++i) {
      if ((present[packet / packets_per_slot * slots_per_packet + i] != 0) != is_whole)
        fail_data_check(fmt::format("marked packet {} wrongly", number));
    }
    if (packet % (count / packets | 1) != 0 && packet + 1 != count) continue;
    batch.copy_data(actual, packet * actual.size());
    convert_plainly(conversion, is_whole ? samples(number) : std::span<const std::byte>{},
                    expected);
    if (actual != expected)
      fail_data_check(fmt::format("wrote wrong samples for packet {}", number));
  }
}

}  // namespace gpuwire::detail
